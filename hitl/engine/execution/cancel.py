"""Cancels one call that has not started, and lets its workflow go on."""

from hitl import jobs
from hitl.audit import Actor
from hitl.engine.core import Engine
from hitl.engine.settle import open_turn, settle
from hitl.engine.transitions import skip
from hitl.errors import Conflict
from hitl.records import calls
from hitl.records.workflows import by_call
from hitl.schemas.enums import NOT_STARTED, CallStatus, ReasonCode


def cancel_call(engine: Engine, tenant: str, call_id: str, actor: Actor) -> None:
    with engine.lock(by_call(call_id, tenant), f"call {call_id}") as locked:
        call = calls.get(locked.tx, call_id)
        if call.status is CallStatus.SKIPPED:
            return
        # A call that waits for an automatic retry has an attempt whose outcome nobody knows.
        if call.status not in NOT_STARTED or call.retries:
            raise Conflict(
                f"Attempt {call.attempt} of this call has started, so it cannot be cancelled. "
                f"The call is {call.status}.",
                code="already_started",
            )
        skip(locked, call, ReasonCode.CANCELLED, f"{actor.name} cancelled this call.", actor=actor)
        if not locked.workflow.external and all(
            each.status is not CallStatus.STARTED for each in open_turn(locked)
        ):
            # The job that was to run this call would keep the model from being asked.
            jobs.drop_advancing(locked.tx, locked.workflow.key)
        settle(locked)
