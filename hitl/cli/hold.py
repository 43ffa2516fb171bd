"""Checks the names given to `hitl hold`, since a hold on a misspelt name would stop nothing.

JOINED: `hitl hold` and `hitl release`. They need only the database, whatever else is broken.
"""

from contextlib import suppress
from fnmatch import fnmatchcase

import click
import sqlalchemy as sa

from hitl import limits
from hitl.app import load_app
from hitl.cli import output
from hitl.cli.database import connect, current_operator
from hitl.cli.environment import load_settings
from hitl.cli.options import Id
from hitl.engine.execution import holds as holding
from hitl.errors import HitlError, InvalidInput, PolicyError
from hitl.identity import tokens
from hitl.policy import Policies
from hitl.policy.spelling import looks_misspelt
from hitl.records import holds
from hitl.schemas.enums import ReasonCode
from hitl.settings import Settings
from hitl.store.database import Database
from hitl.store.tables import CallRow, HoldRow, WorkflowRow
from hitl.text import replace_surrogates, suggest, truncate

# A model may call a tool that does not exist. That call is recorded, and skipped as invalid.
_CALLED = sa.select(CallRow.tool).where(CallRow.reason_code.is_distinct_from(ReasonCode.INVALID))
_RECENT_CALLS = 10_000


def require_known_tenant(database: Database, tenant: str) -> None:
    with database.transaction() as tx:
        known = {tokens.DEFAULT_TENANT, *(token.tenant for token in tokens.list_all(tx))}
        has_workflows = sa.select(WorkflowRow.tenant).filter_by(tenant=tenant).limit(1)
        if tenant not in known and not tx.value(has_workflows):
            raise _refusal("tenant", tenant, known)


def require_known_tool(settings: Settings, database: Database, tool: str) -> None:
    """A tool is known if it has been called, or the app has it, or a policy names it."""
    # The database comes first: it is quicker than importing the app, which may be what is broken.
    with database.transaction() as tx:
        if tx.value(_CALLED.where(CallRow.tool == tool).limit(1)):
            return
        known = set(tx.execute(_CALLED.order_by(CallRow.seq.desc()).limit(_RECENT_CALLS)).scalars())
    of_app, patterns = _tools_of_app(settings), _patterns_of_policies(settings)
    known |= (of_app or set()) | {each for each in patterns or () if not set(each) & set("*?[")}
    if tool in known:
        return
    is_near_miss = looks_misspelt(tool, known)
    # "*" matches any name at all, so it is no sign that this one is right.
    if not is_near_miss and any(fnmatchcase(tool, each) for each in patterns or () if each != "*"):
        return
    if is_near_miss or not (of_app is None or patterns is None):
        raise _refusal("tool", tool, known)
    output.note(f"Warning: {tool!r} is unchecked, since the app or the policy does not load here.")


def _tools_of_app(settings: Settings) -> set[str] | None:
    with suppress(HitlError):
        return set(load_app(settings.hitl_app).tools)
    return None


def _patterns_of_policies(settings: Settings) -> set[str] | None:
    with suppress(PolicyError):
        specs = [policy.spec for policy in Policies(settings.hitl_policy).all().values()]
        in_rules = {name for spec in specs for rule in spec.rules for name in rule.tool}
        return in_rules.union(*(spec.tools for spec in specs))
    return None


def _refusal(kind: str, name: str, known: set[str]) -> InvalidInput:
    return InvalidInput(
        f"Nothing was held. No {kind} {name!r} is known; {suggest(name, sorted(known))}\n"
        f"Leave out --{kind} to hold every {kind}, or add --force if the name is right."
    )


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
    reason = (
        truncate(replace_surrogates(reason or "").strip(), limits.REASON_CHARS) or "no reason given"
    )
    placed = holding.hold(database, current_operator(), tenant=tenant, tool=tool, reason=reason)
    output.say(f"Holding {describe_scope(placed)}. No such call starts until it is released.")
    with database.transaction() as tx:
        running = holds.already_started_calls(tx, placed)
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
    lifted = holding.release(database, current_operator(), tenant=tenant, tool=tool)
    output.say(f"Released the hold on {describe_scope(lifted)}.")
    with database.transaction() as tx:
        others = holds.in_force(tx)
    for other in others:
        output.say(f"Still holding {describe_scope(other)}.")
    output.suggest(*map(release_command, others))


def describe_scope(held: HoldRow) -> str:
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
