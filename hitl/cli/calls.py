"""`hitl calls`."""

from http import HTTPStatus
from typing import Any

import click

from hitl.cli import display, output
from hitl.cli.api_client import ApiClient, ApiServer, Refused
from hitl.cli.options import (
    Id,
    as_option,
    json_or_text,
    limit_option,
    messages_seen_option,
    one_of,
    wait_option,
)
from hitl.errors import Conflict
from hitl.schemas.enums import CallStatus, Finding
from hitl.schemas.resources import Approval, Call, Resolution

# The words on the card's buttons. "Failed" would not say that nothing happened.
_FINDINGS = {
    "happened": Finding.SUCCEEDED,
    "did-not-happen": Finding.FAILED,
    "run-again": Finding.RETRY,
}
_SAYINGS = {
    Finding.SUCCEEDED: "it happened",
    Finding.FAILED: "it did not happen",
    Finding.RETRY: "run it again",
}

_call_argument = click.argument("call_id", metavar="CALL", type=Id())


@click.group()
def calls() -> None:
    """Read and cancel tool calls, and resolve unknown outcomes."""


@calls.command("list")
@click.option(
    "--status",
    type=one_of(CallStatus),
    help="List only the calls with this status. `unknown` finds the calls that started and "
    "left no result.",
)
@limit_option
@output.json_option
def list_calls(status: CallStatus | None, limit: int, as_json: bool) -> None:
    """List tool calls."""
    found = ApiServer.find().reader().first(limit, Call, "/calls", status=status)
    if as_json:
        output.print_json(found)
    elif found:
        output.table(("call", "status", "asked", "what"), map(_row, found))
        output.suggest(
            f"hitl calls show {next(filter(display.needs_resolution, found), found[0]).call_id}"
        )
    else:
        output.say(f"No call is {status.lower()}." if status else "There are no calls.")


@calls.command()
@_call_argument
@output.json_option
def show(call_id: str, as_json: bool) -> None:
    """Show a call's params, attempt, idempotency key, result and traceback."""
    api = ApiServer.find().reader()
    call = api.get(Call, f"/calls/{call_id}")
    if as_json:
        output.print_json(call)
        return
    output.fields(
        {
            "Call": call.call_id,
            "Status": call.status,
            "Why": call.reason,
            "Tool": f"{output.one_line(call.tool)} ({call.risk_tier.lower()} risk)",
            "Target": call.target,
            "Agent": call.agent,
            "Asked": output.when(call.created_at),
            "Attempt": call.attempt,
            "Idempotency key": call.idempotency_key,
            "Workflow": call.workflow_id,
            "Approval": call.approval_id,
            "Answer": call.resolution and _answer(call.resolution),
            "No card": call.resolution and call.resolution.delivery_error,
            "Result": call.result is not None and output.as_text(call.result),
        }
    )
    display.show_params_unless_purged(call.params, api, call.workflow_id)
    display.show_traceback(call)
    if display.needs_resolution(call):
        output.note(
            "\nLook it up at the provider, by its idempotency key. Then say what you found."
        )
        output.suggest(
            *(
                f'hitl calls resolve {call_id} {word} --attempt {call.attempt} --reason "..."'
                for word in _FINDINGS
            )
        )
    else:
        output.suggest(f"hitl workflows show {call.workflow_id}")


@calls.command()
@_call_argument
@output.json_option
def cancel(call_id: str, as_json: bool) -> None:
    """Cancel a call that has not started.

    The call's workflow continues. The command needs an agent or an admin token.
    """
    call = ApiServer.find().admin().post(Call, f"/calls/{call_id}/cancel")
    if as_json:
        output.print_json(call)
    else:
        output.say(f"{call_id} will not run. {output.one_line(call.reason or '')}")


@calls.command()
@_call_argument
@click.argument("finding", type=click.Choice(_FINDINGS, case_sensitive=False))
@click.option(
    "--reason", required=True, help="How you know what happened. The audit trail keeps this."
)
@click.option("--result", help="With `happened`, the result to give the model, as JSON or text.")
@click.option(
    "--attempt",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    metavar="N",
    help="The attempt that you investigated. It must be the call's latest attempt, so that an "
    "old finding cannot settle a newer run.",
)
@messages_seen_option
@as_option
@wait_option(10)
@output.json_option
def resolve(
    call_id: str,
    finding: str,
    reason: str,
    result: str | None,
    attempt: int,
    messages_seen: int,
    address: str | None,
    wait: int,
    as_json: bool,
) -> None:
    """Say what became of a call whose outcome is unknown.

    The command needs a reviewer token.
    """
    outcome = _FINDINGS[finding]
    if result is not None and outcome is not Finding.SUCCEEDED:
        raise click.UsageError("--result goes with `happened` only.")
    api, call = _answer_as_one_who_may(
        _approvers_first(ApiServer.find().reviewers(address), call_id),
        call_id,
        attempt=attempt,
        messages_seen=messages_seen,
        outcome=outcome,
        reason=reason,
        result=result and json_or_text(result),
    )
    if as_json:
        output.print_json(call)
        return
    output.say(f"Recorded{f' as {api.email}' if api.email else ''}: {_SAYINGS[outcome]}.")
    if call.status is CallStatus.UNKNOWN and call.resolution and call.resolution.takes_effect_at:
        later = output.from_now(call.resolution.takes_effect_at)
        output.say(f"That takes effect {later}, in case the attempt's result is still on its way.")
        output.suggest(f"hitl calls show {call_id}")
    else:
        display.show_answer_result(api.for_reading(), call.workflow_id, call_id, wait)


def _answer_as_one_who_may(
    candidates: list[ApiClient], call_id: str, **body: Any
) -> tuple[ApiClient, Call]:
    api, *others = candidates
    try:
        return api, api.post(Call, f"/calls/{call_id}/resolution", **body)
    except Refused as refusal:
        if refusal.status == HTTPStatus.FORBIDDEN and others:
            return _answer_as_one_who_may(others, call_id, **body)
        if refusal.code == "stale_attempt":
            raise Conflict(f"{refusal} `hitl calls show {call_id}` has the --attempt.") from None
        if refusal.code == "unseen_messages":
            raise Conflict(f"{refusal} To go on, give their total as --messages-seen N.") from None
        raise


def _approvers_first(candidates: list[ApiClient], call_id: str) -> list[ApiClient]:
    """The API does not list who may answer, but those who approved the call may."""
    reader, approvers = candidates[0].for_reading(), set()
    if len(candidates) > 1 and (approval_id := reader.get(Call, f"/calls/{call_id}").approval_id):
        approval = reader.get(Approval, f"/approvals/{approval_id}")
        approvers = {vote.approver for vote in approval.decisions}
    return sorted(candidates, key=lambda api: api.email not in approvers)


def _row(call: Call) -> tuple[object, ...]:
    what = output.brief(output.invocation(call.tool, call.params))
    return call.call_id, call.status, output.from_now(call.created_at), what


def _answer(resolution: Resolution) -> str | None:
    if not (resolution.outcome and resolution.takes_effect_at):
        return None
    return (
        f"{resolution.resolver} said {_SAYINGS[resolution.outcome]}, "
        f"with effect {output.from_now(resolution.takes_effect_at)}: {resolution.reason}"
    )
