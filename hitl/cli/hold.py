"""`hitl hold` and `hitl release`. They need only the database, whatever else is broken."""

import click

from hitl import limits
from hitl.calls import holds
from hitl.cli import output
from hitl.cli.environment import load_settings
from hitl.cli.hold_scope import require_known_tenant, require_known_tool
from hitl.cli.operator import connect, operator
from hitl.cli.options import Id
from hitl.engine import hold as holding
from hitl.store.database import Database
from hitl.store.tables import HoldRow
from hitl.text import cut, sendable

_PUBLIC = ("tool", "tenant", "reason", "placed_by", "created_at")

_tool_option = click.option(
    "--tool",
    type=Id(),
    metavar="NAME",
    help="The tool that the hold covers. By default, it covers every tool.",
)
_tenant_option = click.option(
    "--tenant",
    type=Id(),
    metavar="NAME",
    help="The tenant that the hold covers. By default, it covers every tenant.",
)


@click.command()
@_tool_option
@_tenant_option
@click.option("--reason", help="Your reason, which each held call shows and the audit trail keeps.")
@click.option("--force", is_flag=True, help="Accept a tool or tenant that hitl does not know yet.")
@click.option(
    "--list", "only_list", is_flag=True, help="List the holds in force instead of placing a hold."
)
@output.json_option
def hold(
    tool: str | None,
    tenant: str | None,
    reason: str | None,
    force: bool,
    only_list: bool,
    as_json: bool,
) -> None:
    """Stop calls from starting, until `hitl release`.

    Reviewers can still decide during a hold. Calls that have already started are not stopped, and
    the command lists them.
    """
    if only_list and (tool or tenant or reason):
        raise click.UsageError("--list takes no --tool, --tenant or --reason.")
    if as_json and not only_list:
        raise click.UsageError("--json goes with --list. Nothing was held.")
    settings = load_settings()
    database = connect(settings)
    if only_list:
        _list(database, as_json)
        return
    if tenant and not force:
        require_known_tenant(database, tenant)
    if tool and not force:
        require_known_tool(settings, database, tool)
    reason = cut(sendable(reason or "").strip(), limits.REASON_CHARS) or "no reason given"
    placed = holding.hold(database, operator(), tenant=tenant, tool=tool, reason=reason)
    output.say(f"Holding {scope(placed)}. No such call starts until it is released.")
    with database.transaction() as tx:
        running = holds.escaped(tx, placed)
    for call in running:
        output.say(f"Already started, and not stopped: {call.call_id} ({call.tool})")
    output.suggest(release_command(placed))


@click.command()
@_tool_option
@_tenant_option
def release(tool: str | None, tenant: str | None) -> None:
    """Lift the hold that has exactly this tool and tenant.

    Each held call is checked again before it starts.
    """
    database = connect()
    lifted = holding.release(database, operator(), tenant=tenant, tool=tool)
    output.say(f"Released the hold on {scope(lifted)}.")
    with database.transaction() as tx:
        others = holds.in_force(tx)
    for other in others:
        output.say(f"Still holding {scope(other)}.")
    output.suggest(*map(release_command, others))


def scope(held: HoldRow) -> str:
    if held.for_recovery:
        return "every call above low risk"
    tools = f"calls of {held.tool}" if held.tool else "every call"
    return f"{tools} for tenant {held.tenant}" if held.tenant else tools


def release_command(held: HoldRow) -> str:
    if held.for_recovery:
        return "hitl recover"
    options = {"--tool": held.tool, "--tenant": held.tenant}
    return " ".join(["hitl release", *(f"{flag} {name}" for flag, name in options.items() if name)])


def _list(database: Database, as_json: bool) -> None:
    with database.transaction() as tx:
        rows = holds.in_force(tx)
    if as_json:
        output.print_json([{name: getattr(row, name) for name in _PUBLIC} for row in rows])
    elif rows:
        output.table(("tool", "tenant", "placed", "by", "reason"), map(_row, rows))
        output.suggest(*map(release_command, rows))
    else:
        output.say("Nothing is held.")


def _row(held: HoldRow) -> tuple[object, ...]:
    placed = output.from_now(held.created_at)
    tools = "(above low risk)" if held.for_recovery else held.tool or "(all)"
    return tools, held.tenant or "(all)", placed, held.placed_by, held.reason
