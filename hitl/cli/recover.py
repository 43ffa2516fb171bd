"""`hitl recover`."""

import sys

import click

from hitl.cli import output
from hitl.cli.operator import engine, operator
from hitl.engine import recover as recovery
from hitl.jobs import Queue
from hitl.upkeep import heartbeats

_QUESTION = (
    "Every unfinished call above low risk becomes UNKNOWN and goes to its reviewers, and open "
    "approvals are cancelled.\nHas the database been restored, or lost writes in a failover?"
)


@click.command()
@click.option("--yes", is_flag=True, help="Do not ask first, on a terminal.")
@output.json_option
def recover(yes: bool, as_json: bool) -> None:
    """After a restore, send whatever might have run since the backup to a person.

    Run it before the workers start again.
    """
    opened = engine()
    with opened.database.transaction() as tx:
        live = heartbeats.alive(tx, opened.lease)
    if running := [each.process for each in live if each.duty == Queue.TOOLS]:
        output.note(
            f"Warning: workers were running moments ago ({', '.join(running)}). "
            "If they have seen this database, they may have run a call again already."
        )
    if not yes and sys.stdin.isatty():
        click.confirm(_QUESTION, abort=True, err=True)
    recovered = list(recovery.recover(opened, operator()))
    if as_json:
        output.print_json(recovered)
        return
    doubts = [
        (call_id, each.workflow_id, each.tenant)
        for each in recovered
        for call_id in each.doubted_calls
    ]
    output.say(
        f"Went through {output.count(len(recovered), 'open workflow')}. "
        f"{output.count(len(doubts), 'call')} might have run since the backup."
    )
    if doubts:
        output.table(("call", "workflow", "tenant"), doubts)
    output.say("From now on, workflows that began before this ask before any call above low risk.")
    output.suggest("hitl worker", *(["hitl calls list --status unknown"] if doubts else []))
