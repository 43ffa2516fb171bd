"""A caller of the gate never has to poll."""

from hitl import limits
from hitl.audit import Actor
from hitl.engine.admission import external
from hitl.engine.execution import claim as claim_execution
from hitl.runtime.sweep import sweep
from hitl.schemas.enums import Via
from hitl.schemas.requests import ActionRequest, ClaimRequest, ResultRequest
from tests.support.people import ANA

CALLER = Actor("agent", Via.API)


def request(system, cents, **more):
    params = {"cents": cents, "card": "4242424242424242"}
    body = {"workflow_id": "wf-1", "tool": "refund", "params": params, "sensitive": ["card"]}
    action = ActionRequest.parse(body | more)
    return external.request_action(system.engine, "default", CALLER, action, str)


def claim(system, call_id):
    return claim_execution.claim(system.engine, "default", call_id, CALLER, ClaimRequest.parse({}))


def run(system, call_id):
    result = {"attempt": claim(system, call_id).attempt, "outcome": "SUCCEEDED"}
    claim_execution.report_result(system.engine, "default", call_id, ResultRequest.parse(result))
    system.advance("1s")


def approve(system, cents):
    asked = request(system, cents)
    system.decide(asked.approval_id, "APPROVED", approver=ANA)
    return asked.call_id


def test_a_caller_claims_on_hearing_of_the_approval(system, receiver):
    preview = {"summary": "Refund $80", "before": {"cents": 0}, "after": {"cents": 8000}}
    asked = request(system, 8000, state={"note": "parked"}, preview=preview)
    system.decide(asked.approval_id, "APPROVED", approver=ANA)
    run(system, receiver.data("approval.approved")[0]["call_id"])

    assert receiver.types() == [
        "approval.requested",
        "decision.recorded",
        "approval.approved",
        "call.succeeded",
        "workflow.completed",
    ]
    assert not any(b"42424242" in post.body or b"parked" in post.body for post in receiver.taken)


def test_a_lapsed_call_and_a_claim_with_no_result_are_told(system, receiver):
    unclaimed, unreported = approve(system, 8000), approve(system, 9000)
    claim(system, unreported)
    system.advance("25h")
    sweep(system.engine, {})
    system.advance("1s")

    assert [call["call_id"] for call in receiver.data("call.skipped")] == [unclaimed]
    assert [call["call_id"] for call in receiver.data("call.unknown")] == [unreported]


def test_each_completion_is_told_with_only_the_latest_calls(system, receiver, monkeypatch):
    monkeypatch.setattr(limits, "LATEST_EXTERNAL_CALLS", 2)
    system.edit_policy("[defaults]", '[tools]\nrefund = "low"\n[defaults]')
    for cents in (1, 2, 3):
        run(system, request(system, cents).call_id)

    told = receiver.data("workflow.completed")
    listed = [[call["params"]["cents"] for call in workflow["calls"]] for workflow in told]
    assert listed == [[1], [1, 2], [2, 3]]
