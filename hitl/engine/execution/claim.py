"""The last check of an external call, and the commit of `STARTED` that lets one caller run it.

JOINED: A caller says how the attempt that it claimed has ended.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from hitl import masks
from hitl.audit import Actor, Event
from hitl.engine import core, notifications, transitions
from hitl.engine.admission.external import bind_target
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.execution import last_check
from hitl.engine.execution.finish import end_attempt, finish_late
from hitl.engine.outcomes import ERROR_CHARS, DidNotHappen, NoResult, Outcome, Returned
from hitl.engine.settle import settle
from hitl.engine.transitions import skip
from hitl.errors import Conflict
from hitl.records import calls, external_calls, holds
from hitl.records.workflows import WorkflowKey, by_call
from hitl.schemas.enums import NOT_STARTED, CallStatus, Ending, ReasonCode
from hitl.schemas.requests import ClaimRequest, ResultRequest
from hitl.schemas.resources import Claim
from hitl.store.tables import CallRow
from hitl.text import to_json, truncate


def claim(engine: Engine, tenant: str, call_id: str, caller: Actor, request: ClaimRequest) -> Claim:
    """A refusal commits too: the check may have skipped the call, or asked about it again."""
    with _committing_refusals(engine, by_call(call_id, tenant), f"call {call_id}") as locked:
        tx = locked.tx
        call = external_call(locked, call_id)
        target = external_calls.Target(request.target, request.target_digest)
        if target.line and external_calls.has_no_target(call):
            call = bind_target(locked, call, target)
            settle(locked)
        if call.status in NOT_STARTED and not _is_for(call, target):
            raise _wrong_target(locked, call, target.line)
        if call.status is CallStatus.READY:
            call = _checked(locked, call)
        if call.status is not CallStatus.READY:
            raise _refusal(locked, call)
        if hold := holds.covering(tx, call):
            reason = last_check.note_hold(locked, call, hold)
            raise Conflict(f"{reason}\nClaim it again once that is released.", code="held")
        call = calls.start(tx, call, timedelta(seconds=request.timeout))
        notifications.update_call(locked, call)
        key = call.idempotency_key
        locked.record(
            Event.CALL_STARTED,
            call,
            actor=caller,
            attempt=call.attempt,
            idempotency_key=key,
            target=call.target,
        )
        if call.shares_use_id:
            _skip_other_targets(locked, call)
        state = external_calls.state_of(tx, call_id)
    return Claim(attempt=call.attempt, params=call.params, state=state, idempotency_key=key)


@contextmanager
def _committing_refusals(engine: Engine, which: WorkflowKey, missing: str) -> Iterator[WorkflowTx]:
    """Like `Engine.lock`, but a refusal is raised only after the commit."""
    refusal = None
    with engine.lock(which, missing) as locked:
        try:
            yield locked
        except core.REFUSALS as error:
            refusal = error
    if refusal:
        raise refusal


def revoke_if_lapsed(engine: Engine, call_id: str) -> None:
    with engine.lock(by_call(call_id)) as locked:
        call = calls.get(locked.tx, call_id)
        if call.status is CallStatus.READY and transitions.is_past_start_deadline(locked, call):
            transitions.revoke_late_call(locked, call)
            settle(locked)


def external_call(locked: WorkflowTx, call_id: str) -> CallRow:
    if not locked.workflow.external:
        raise Conflict("This call is a hosted one: our own workers run it.", code="not_external")
    return calls.get(locked.tx, call_id)


def _is_for(call: CallRow, target: external_calls.Target) -> bool:
    return external_calls.target_of(call) == target or (
        external_calls.has_no_target(call) and not target.line
    )


def _checked(locked: WorkflowTx, call: CallRow) -> CallRow:
    if transitions.is_past_start_deadline(locked, call):
        transitions.revoke_late_call(locked, call)
    elif last_check.all_pass_todays_policy(locked, [call]):
        return call
    settle(locked)
    return calls.get(locked.tx, call.call_id)


def _skip_other_targets(locked: WorkflowTx, call: CallRow) -> None:
    """One `tool_use_id` runs once, for however many targets it was asked about."""
    assert call.tool_use_id
    reason = f"The same call has run on another target, as {call.call_id}."
    for other in external_calls.with_tool_use_id(locked.tx, locked.workflow, call.tool_use_id):
        if other.status in NOT_STARTED:
            skip(locked, other, ReasonCode.CANCELLED, reason)
    settle(locked)


def _wrong_target(locked: WorkflowTx, call: CallRow, claimed: str | None) -> Conflict:
    asked, given = (f"`{each}`" if each else "no target" for each in (call.target, claimed))
    why = f"This call was asked for on {asked}, and the claim names {given}."
    if call.target == claimed:
        why = (
            f"This call was asked for on {asked}, and the claim's `target_digest` differs: the "
            "object, session or environment that it would run with is not the same."
        )
    return Conflict(
        f"{masks.scrub(why, locked.workflow.secrets)} Do not run it. Ask again for that target.",
        code="wrong_target",
    )


def _refusal(locked: WorkflowTx, call: CallRow) -> Conflict:
    if call.status is CallStatus.WAITING:
        return Conflict(f"This call waits for approval {call.approval_id}.", code="not_ready")
    if call.status is CallStatus.SKIPPED:
        why = masks.scrub(call.reason, locked.workflow.secrets)
        return Conflict(f"This call must not run. {why}", code="skipped")
    return Conflict(
        f"Attempt {call.attempt} has been claimed, and the call is {call.status}. Do not run it.",
        code="already_claimed",
    )


def report_result(engine: Engine, tenant: str, call_id: str, request: ResultRequest) -> None:
    """The same report again changes nothing."""
    attempt = request.attempt
    with engine.lock(by_call(call_id, tenant), f"call {call_id}") as locked:
        call = external_call(locked, call_id)
        outcome = _outcome_of(request, call.sensitive_result)
        # A restored database may have forgotten the claim.
        if attempt < 1 or (attempt > call.attempt and not holds.for_recovery(locked.tx)):
            raise Conflict(
                f"Attempt {attempt} was never claimed. Send the `attempt` that the claim gave.",
                code="stale_attempt",
            )
        if call.reported_attempt == attempt:
            if call.status.name != request.outcome.name:
                raise Conflict(
                    f"Attempt {attempt} was already reported as {call.status}.",
                    code="already_reported",
                )
        elif call.attempt == attempt and call.status is CallStatus.STARTED:
            # A caller that does not know may yet find out.
            final: dict[str, Any] = (
                {} if isinstance(outcome, NoResult) else {"reported_attempt": attempt}
            )
            end_attempt(locked, call, outcome, **final)
        else:
            finish_late(locked, call, attempt, outcome)


def _outcome_of(request: ResultRequest, sensitive: masks.ResultKeys | None) -> Outcome:
    result = request.result
    if request.outcome is Ending.SUCCEEDED:
        return Returned.of(result, sensitive)
    given = "" if result is None else result if isinstance(result, str) else to_json(result)
    why = truncate(given, ERROR_CHARS).strip() or "no reason was given."
    if request.outcome is Ending.FAILED:
        return DidNotHappen(why)
    return NoResult(f"Its caller cannot tell whether it happened: {why}")
