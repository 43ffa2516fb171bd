"""A caller or an admin withdraws one call, or a whole workflow."""

from hitl.testing import Harness, call, say
from tests.support.api import refused

ASK = {"workflow_id": "job", "tool": "migrate", "params": {}}


def test_a_caller_withdraws_one_external_call_and_the_others_go_on(system):
    first, second = (
        system.agent.post("/action-request", ASK | {"params": {"n": n}}).json for n in (1, 2)
    )
    path = f"/calls/{first['call_id']}"

    cancelled = system.agent.post(f"{path}/cancel").json

    assert (cancelled["status"], cancelled["reason_code"]) == ("SKIPPED", "CANCELLED")
    assert system.admin.post(f"{path}/cancel").json == cancelled
    assert system.agent.read(f"/approvals/{first['approval_id']}")["status"] == "CANCELLED"
    assert system.agent.read("/workflows/job")["pending_approvals"] == [second["approval_id"]]
    refused(system.agent.post(f"{path}/claim", {}), 409, "skipped")
    events = system.admin.read("/audit", call_id=first["call_id"])["items"]
    (skipped,) = (each for each in events if each["event"] == "call.skipped")
    assert skipped["actor"] == events[0]["actor"] != "hitl"


def test_a_call_that_was_claimed_cannot_be_withdrawn(system):
    asked = system.agent.post("/action-request", ASK).json
    system.ana.post(f"/approvals/{asked['approval_id']}/decision", {"decision": "APPROVED"})
    path = f"/calls/{asked['call_id']}"
    system.agent.post(f"{path}/claim", {})

    refused(system.agent.post(f"{path}/cancel"), 409, "already_started")
    assert system.agent.read(path)["status"] == "STARTED"


def test_an_approved_hosted_call_is_withdrawn_before_a_worker_takes_it(system):
    paused = system.api_start("Refund 8000 cents")
    system.ana.decide(paused)

    system.agent.post(f"/calls/{paused['calls'][0]['call_id']}/cancel")

    after = system.api_workflow(paused)
    assert (after["status"], after["output"]) == ("COMPLETED", "Done")
    assert (after["calls"][0]["status"], after["calls"][0]["attempt"]) == ("SKIPPED", 0)


def test_withdrawing_a_hosted_call_stops_its_turn_and_tells_the_model(system):
    hitl = Harness(system.engine)
    turn = [call("refund", order_id="A", cents=cents) for cents in (8000, 10)]
    paused = hitl.start("support", "Refund both", replies=[turn], caller="billing")

    hitl.cancel_call(paused.calls[0].call_id, replies=[say("Stopped")])

    after = hitl.workflow(paused.workflow_id)
    assert (after.caller, after.output) == ("billing", "Stopped")
    assert [each.reason_code for each in after.calls] == ["CANCELLED", "SIBLING"]
    assert "cancelled this call" in str(hitl.messages(paused.workflow_id)[2])


def test_a_caller_cancels_its_own_workflow(system):
    paused = system.api_start("Refund 8000 cents")

    cancelled = system.agent.post(f"/workflows/{paused['workflow_id']}/cancel").json

    assert (cancelled["status"], cancelled["calls"][0]["status"]) == ("CANCELLED", "SKIPPED")
