"""`hitl purge`."""

import sys
from datetime import timedelta

import click

from hitl.cli import output
from hitl.cli.environment import load_settings
from hitl.cli.operator import connect, operator
from hitl.cli.options import Duration, Id
from hitl.engine.purge import Fate, Purge
from hitl.errors import ConfigError, DatabaseUnavailable
from hitl.identity.tokens import DEFAULT_TENANT
from hitl.policy import Policies
from hitl.upkeep import heartbeats

_LISTED = 20
_QUESTION = "Their transcripts, params and results cannot be brought back. Erase them?"


@click.command()
@click.argument("workflows", nargs=-1, type=Id(), metavar="[WORKFLOW]...")
@click.option(
    "--older-than", "age", type=Duration(), help="Like 90d, since a workflow's last event."
)
@click.option(
    "--tenant", type=Id(), metavar="NAME", help="Unless set: `default` by id, every tenant by age."
)
@click.option("--dry-run", is_flag=True, help="Say what would be purged, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask first, on a terminal.")
@output.json_option
def purge(
    workflows: tuple[str, ...],
    age: timedelta | None,
    tenant: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase the transcripts, params and results of finished workflows.

    Who decided what, when and why stays in the audit trail. Run it with the workers' policy.
    """
    if bool(workflows) == bool(age):
        raise click.UsageError("Give either the ids of workflows, or an age like --older-than 90d.")
    settings = load_settings()
    purging = Purge(connect(settings), Policies(settings.hitl_policy), operator(), dry_run)
    purging.require_rights()
    _require_policy_in_force(purging, settings.lease)
    if age and not as_json:  # `1m` is a minute, which someone who meant a month should see.
        with purging.database.transaction() as tx:
            click.echo(
                f"Looking at workflows idle since {tx.now - age:%Y-%m-%d %H:%M} UTC.", err=True
            )
    if not (yes or dry_run) and sys.stdin.isatty():
        click.confirm(_QUESTION, abort=True, err=True)
    try:
        fates = list(
            purging.older_than(age, tenant)
            if age
            else purging.named(tenant or DEFAULT_TENANT, workflows)
        )
    except DatabaseUnavailable as error:
        raise click.ClickException(f"{error}\nRun the same command again to finish.") from error
    purged = [each for each in fates if not each.kept_because]
    kept = [each for each in fates if each.kept_because]
    gone = {(each.tenant, each.workflow_id) for each in purged}
    copies = [(p, fork) for p in purged for fork in p.forks if (p.tenant, fork) not in gone]
    if as_json:
        output.print_json(
            {
                "dry_run": dry_run,
                "purged": [_name(each) for each in purged],
                "kept": [_name(each) | {"reason": each.kept_because} for each in kept],
                "forks": [
                    _name(each) | {"workflow_id": fork, "parent_id": each.workflow_id}
                    for each, fork in copies
                ],
            }
        )
    else:
        _show(purged, kept, copies, dry_run)
    if workflows and kept:
        sys.exit(1)


def _require_policy_in_force(purging: Purge, lease: timedelta) -> None:
    """Under another policy, it could erase calls that a running total still counts."""
    with purging.database.transaction() as tx:
        in_force = {each.policy_digest for each in heartbeats.alive(tx, lease)}
    if in_force - {purging.policies.digest}:
        raise ConfigError(
            "A running process has another policy than the one here, so nothing was purged. "
            "Set HITL_POLICY to the workers' policy. `hitl doctor` shows who has which."
        )


def _name(fate: Fate) -> dict[str, str | None]:
    return {"tenant": fate.tenant, "workflow_id": fate.workflow_id}


def _show(
    purged: list[Fate], kept: list[Fate], copies: list[tuple[Fate, str]], dry_run: bool
) -> None:
    did, left = ("Would purge", "Would keep") if dry_run else ("Purged", "Kept")
    output.say(f"{did} {output.count(len(purged), 'workflow')}.")
    _table([(each.workflow_id, each.tenant) for each in purged])
    if kept:
        output.say(f"\n{left} {output.count(len(kept), 'workflow')}.")
        _table([(each.workflow_id, each.tenant, each.kept_because) for each in kept], "why")
    if copies:
        output.say("\nThese forks have their own copy of the messages, until they are purged too.")
        _table([(fork, each.tenant, each.workflow_id) for each, fork in copies], "fork of")


def _table(rows: list[tuple[object, ...]], *more: str) -> None:
    if rows:
        output.table(("workflow", "tenant", *more), rows[:_LISTED])
    if rows[_LISTED:]:
        output.say(f"And {len(rows) - _LISTED:,} more. --json lists them all.")
