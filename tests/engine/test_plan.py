"""The rules of a turn hold in every state, including those that no test drives the engine into."""

from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from hitl.engine.settle import Step, plan
from hitl.schemas.enums import CallStatus, ReasonCode, RiskTier, WorkflowStatus
from hitl.store.tables import Awaits

OPEN = (CallStatus.WAITING, CallStatus.READY)
FATAL = ("REJECTED", "EXPIRED", "DENIED", "REVOKED", "CANCELLED")


@st.composite
def states(draw):
    turn = []
    for position in range(draw(st.integers(0, 5))):
        status = draw(st.sampled_from([CallStatus.READY, *CallStatus]))
        call = SimpleNamespace(
            position=position,
            tool="pay",
            independent=False,
            previewing=draw(st.booleans()),
            status=status,
            risk_tier=draw(st.sampled_from(RiskTier)),
            reason_code=draw(st.sampled_from(ReasonCode)) if status == "SKIPPED" else None,
            resolution_id=draw(st.sampled_from([None, "res"])) if status == "UNKNOWN" else None,
        )
        turn.append(call)
    workflow = SimpleNamespace(
        external=False,
        status=draw(st.sampled_from(WorkflowStatus)),
        awaits=Awaits.RESULTS if turn else draw(st.sampled_from([Awaits.REPLY, Awaits.INPUT])),
        queued_inputs=draw(st.integers(0, 1)),
    )
    return workflow, turn


def is_doomed(workflow, turn, call):
    after_a_failure = any(
        each.status == "FAILED" or each.reason_code == "INVALID" for each in turn[: call.position]
    )
    return call.status in OPEN and (
        workflow.status == "CANCELLED"
        or any(each.reason_code in FATAL for each in turn)
        or (after_a_failure and call.risk_tier != "LOW")
    )


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(states())
def test_one_round_skips_exactly_the_doomed_and_the_next_step_is_safe(state):
    workflow, turn = state
    skips = plan(workflow, turn).skips
    assert [skip.call for skip in skips] == [c for c in turn if is_doomed(workflow, turn, c)]
    for skip in skips:
        skip.call.status, skip.call.reason_code = CallStatus.SKIPPED, skip.code

    next_up, statuses = plan(workflow, turn), {call.status for call in turn}
    alive = workflow.status not in ("CANCELLED", "FAILED")
    blocked = bool(statuses & {"WAITING", "STARTED", "UNKNOWN"})
    assert next_up.step is not Step.SKIP
    assert (next_up.step is Step.NOTHING) == (not alive)
    assert (next_up.step is Step.RUN_CALL) == (alive and not blocked and "READY" in statuses)
    assert (next_up.step in (Step.ASK_MODEL, Step.COMPLETE)) == (
        alive and not blocked and "READY" not in statuses
    )
    if next_up.step is Step.RUN_CALL:
        assert next_up.call is next(call for call in turn if call.status == "READY")
    if next_up.step is Step.COMPLETE:
        assert not turn and not workflow.queued_inputs
    if next_up.step in (Step.AWAIT_APPROVAL, Step.AWAIT_PREVIEW):
        waiting = [call.previewing for call in turn if call.status == "WAITING"]
        assert waiting and any(waiting) == (next_up.step is Step.AWAIT_PREVIEW)
