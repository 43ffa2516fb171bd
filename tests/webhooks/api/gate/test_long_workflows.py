"""An external workflow may be a service's only one, and never end."""

from hitl import limits
from hitl.audit import SYSTEM
from hitl.engine.execution.recover import recover
from tests.support.api import refused
from tests.support.apps.gate_only import POLICY


def look_up(outsider, number, **more):
    asked = outsider.ask(tool="lookup_order", params={"n": number}, **more).json
    outsider.claim(asked)
    outsider.report(asked)
    return asked["call_id"]


def test_a_read_shows_the_open_calls_and_the_latest(outsider, monkeypatch):
    monkeypatch.setattr(limits, "LATEST_EXTERNAL_CALLS", 2)
    waiting = outsider.suspended()
    ours = [look_up(outsider, number) for number in range(4)]
    other = look_up(outsider, 9, workflow_id="other")

    listed = outsider.api.read("/workflows")["items"]
    shown = [[call["call_id"] for call in each["calls"]] for each in listed]
    assert shown == [[other], [waiting["call_id"], *ours[2:]]]
    assert listed[1]["pending_approvals"] == [waiting["approval_id"]]
    whole = outsider.api.read("/calls", workflow_id="wf-90124")["items"]
    assert [each["call_id"] for each in whole] == [*ours[::-1], waiting["call_id"]]


def test_more_secrets_than_can_be_masked_are_refused(gateway, outsider):
    cards = [f"card-{number}" for number in range(limits.SECRETS)]
    outsider.suspended(params={"cards": cards}, sensitive=["cards"])
    answer = outsider.ask(params={"cards": ["one more"]}, sensitive=["cards"])
    assert "new workflow_id" in refused(answer, 409, "too_many_secrets")
    outsider.suspended(params={"cards": cards[:1]}, sensitive=["cards"])
    assert len(gateway.calls()) == 2


def test_a_ban_on_a_tool_ends_after_a_day(gateway, outsider):
    gateway.api_decide(outsider.suspended()["approval_id"], "REJECTED", do_not_retry=True)
    gateway.advance_and_sweep("23h")
    assert outsider.ask(params={}).json["status"] == "DENIED"
    outsider.suspended(workflow_id="another")
    gateway.advance_and_sweep("1h")
    assert outsider.ask(params={}).json["status"] == "SUSPENDED"


def test_the_distrust_after_a_restore_ends_after_a_day(gateway, outsider):
    gateway.change_policy(POLICY.replace('"low"', '"medium"'))
    look_up(outsider, 0)
    recover(gateway.engine, SYSTEM)
    gateway.advance_and_sweep("23h")
    assert outsider.ask(tool="lookup_a").json["status"] == "SUSPENDED"
    gateway.advance_and_sweep("1h")
    assert outsider.ask(tool="lookup_b").json["status"] == "ALLOWED"


def test_it_can_be_cancelled_between_two_calls(gateway, outsider):
    look_up(outsider, 0)
    assert outsider.status() == "COMPLETED"
    assert gateway.admin.post("/workflows/wf-90124/cancel").json["status"] == "CANCELLED"
    refused(outsider.ask(), 409, "cancelled")


def test_a_result_with_too_many_secrets_stops_no_later_call(outsider):
    asked = outsider.started(tool_use_id="u1", sensitive_result=True)
    outsider.report(asked, result=list(range(1000, 1200 + limits.SECRETS)))

    later = outsider.suspended(tool_use_id="u2", params={"a": 1}, reasoning="It was 6199")
    approval = outsider.api.read(f"/approvals/{later['approval_id']}")
    assert (approval["params"], approval["reasoning"]) == ({"a": 1}, "••••••")
