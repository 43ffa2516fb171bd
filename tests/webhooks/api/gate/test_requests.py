from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import refused
from tests.support.apps.api_shop import API_SHOP
from tests.support.apps.gate_only import POLICY
from tests.support.system import System
from tests.webhooks.api.gate.conftest import MIGRATION


def test_a_migration_is_suspended_approved_claimed_and_reported(gateway, outsider):
    asked = outsider.suspended(risk_tier="HIGH", state={"step": 7})
    assert asked.keys() == {"status", "call_id", "approval_id", "approval_url", "expires_at"}
    assert asked["status"] == "SUSPENDED"
    assert asked["approval_url"] == f"http://localhost/approvals/{asked['approval_id']}"
    assert outsider.status() == "PAUSED_FOR_APPROVAL"
    refused(outsider.claim(asked), 409, "not_ready")

    receipt = gateway.api_decide(
        asked["approval_id"], approver="ana@example.com", reason="Reviewed"
    )
    assert (receipt["status"], receipt["workflow_status"]) == ("RESUMED", "RUNNING")
    gateway.advance_and_sweep("1m")
    claim = outsider.claim(asked).json
    assert (claim["attempt"], claim["state"]) == (1, {"step": 7})
    assert claim["params"] == MIGRATION["params"]
    call = outsider.report(asked, result={"rows": 0}).json
    assert (call["status"], call["result"]) == ("SUCCEEDED", {"rows": 0})
    assert outsider.status() == "COMPLETED"
    assert [each["event"] for each in outsider.events()] == [
        *("workflow.started", "call.requested", "approval.requested", "workflow.paused"),
        *("decision.recorded", "approval.approved", "workflow.resumed"),
        *("call.started", "call.succeeded", "workflow.completed"),
    ]

    assert outsider.suspended()["call_id"] != asked["call_id"]
    assert outsider.status() == "PAUSED_FOR_APPROVAL"


@pytest.mark.parametrize(
    ("tool", "declared", "tier", "answer"),
    [
        ("lookup_order", None, "LOW", "ALLOWED"),
        ("lookup_order", "high", "HIGH", "SUSPENDED"),
        ("unlisted", None, "HIGH", "SUSPENDED"),
        ("unlisted", "low", "HIGH", "SUSPENDED"),
        ("unlisted", "critical", "CRITICAL", "SUSPENDED"),
    ],
)
def test_the_caller_can_only_raise_a_tier(outsider, tool, declared, tier, answer):
    asked = outsider.ask(tool=tool, risk_tier=declared).json
    assert (asked["status"], outsider.call(asked)["risk_tier"]) == (answer, tier)


def test_a_denial_names_its_rule_and_cannot_be_claimed(gateway, outsider):
    rule = '[[rules]]\nname = "frozen"\ntool = "*"\naction = "deny"\nreason = "It is a freeze"'
    gateway.change_policy(POLICY + rule)
    answer = outsider.ask()
    assert (answer.status_code, answer.json["status"]) == (200, "DENIED")
    assert "It is a freeze" in answer.json["reason"]
    assert "It is a freeze" in refused(outsider.claim(answer.json), 409, "skipped")
    assert outsider.status() == "COMPLETED"


def test_shadow_mode_allows_and_records(gateway, outsider):
    gateway.change_policy('mode = "shadow"\n' + POLICY)
    assert outsider.ask().json["status"] == "ALLOWED"
    assert "call.shadowed" in [each["event"] for each in outsider.events()]


@pytest.mark.parametrize("tool_use_id", ["toolu_1", None])
def test_concurrent_repeats_make_one_call(gateway, outsider, tool_use_id):
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: outsider.suspended(tool_use_id=tool_use_id), range(6)))
    assert answers == [answers[0]] * 6
    assert len(gateway.calls()) == len(gateway.pending()) == 1


def test_an_id_names_one_call_for_ever(outsider):
    asked = outsider.started(tool_use_id="toolu_1")
    outsider.report(asked)
    again = outsider.ask(tool_use_id="toolu_1").json
    assert (again["status"], again["call_id"]) == ("ALLOWED", asked["call_id"])
    refused(outsider.claim(again), 409, "already_claimed")
    assert outsider.status() == "COMPLETED"


@pytest.mark.parametrize(
    "change",
    [{"params": {}}, {"tool": "other"}, {"risk_tier": "critical"}, {"requested_by": "ben@a.b"}],
)
def test_a_request_that_differs_is_not_the_same_call(outsider, change):
    outsider.suspended(tool_use_id="toolu_1")
    refused(outsider.ask(tool_use_id="toolu_1", **change), 409, "id_in_use")
    assert outsider.suspended()["call_id"] != outsider.suspended(**change)["call_id"]


def test_a_repeat_joins_the_call_after_an_edit_and_keeps_the_first_state(outsider):
    asked = outsider.suspended(state="first")
    assert outsider.edit(asked, migration_sql="SELECT 1").json["status"] == "RESUMED"
    assert outsider.ask(state="second").json["call_id"] == asked["call_id"]
    claim = outsider.claim(asked).json
    assert (claim["params"], claim["state"]) == ({"migration_sql": "SELECT 1"}, "first")
    assert outsider.call(asked)["edited"]


def test_a_rejection_stands_for_an_hour(gateway, outsider):
    asked = outsider.suspended(tool_use_id="toolu_1")
    gateway.api_decide(asked["approval_id"], "REJECTED", reason="Not on a Friday")
    for again in outsider.ask(tool_use_id="toolu_1"), outsider.ask():
        assert again.json["status"] == "DENIED"
        assert "Not on a Friday" in again.json["reason"]
    gateway.advance_and_sweep("1h")
    assert outsider.ask(tool_use_id="toolu_1").json["status"] == "DENIED"
    approval = outsider.api.read(f"/approvals/{outsider.suspended()['approval_id']}")
    assert "Not on a Friday" in str(approval)


def test_an_expired_call_is_denied(gateway, outsider):
    outsider.suspended(tool_use_id="toolu_1")
    gateway.advance_and_sweep("5h")
    assert "expired" in outsider.ask(tool_use_id="toolu_1").json["reason"]
    assert outsider.status() == "COMPLETED"


def test_each_call_stands_alone(gateway, outsider):
    first, second, third = (outsider.suspended(params={"n": n}) for n in range(3))
    assert outsider.api.read(f"/approvals/{first['approval_id']}")["siblings"] == []
    gateway.api_decide(first["approval_id"], "REJECTED")
    receipt = gateway.api_decide(second["approval_id"])
    assert (receipt["status"], receipt["workflow_status"]) == ("RESUMED", "PAUSED_FOR_APPROVAL")
    assert outsider.claim(second).status_code == 200
    gateway.api_decide(third["approval_id"])
    assert outsider.claim(third).status_code == 200
    outsider.report(third)
    assert outsider.status() == "RUNNING"
    outsider.report(second, "FAILED")
    assert outsider.status() == "COMPLETED"


def test_whoever_asked_for_a_call_cannot_approve_it(gateway, outsider):
    first = outsider.suspended(requested_by="Ben@example.com", params={"n": 1})
    unnamed = outsider.suspended(params={"n": 2})
    anas = outsider.suspended(requested_by="ana@example.com", params={"n": 3})
    for asked, requester in [(first, "ben"), (unnamed, "ben"), (anas, "ana")]:
        path = f"/approvals/{asked['approval_id']}/decision"
        answer = gateway.reviewer(requester).post(path, {"decision": "APPROVED"})
        refused(answer, 403, "own_request")
    assert gateway.api_decide(anas["approval_id"], by="ben")["status"] == "RESUMED"


def test_totals_count_the_window_and_not_the_whole_workflow(gateway, outsider):
    total = 'total = { of = "params.n", per = "requested_by", within = "1h", over = 10 }'
    gateway.change_policy(f'{POLICY}[[rules]]\nname = "many"\ntool = "lookup_*"\n{total}')

    def ask(requester):
        return outsider.ask(tool="lookup_order", params={"n": 6}, requested_by=requester).json

    for requester in "a@example.com", "b@example.com":
        asked = ask(requester)
        outsider.claim(asked)
        assert outsider.report(asked).json["status"] == "SUCCEEDED"
    gateway.api_decide(ask("b@example.com")["approval_id"], "REJECTED")
    gateway.advance_and_sweep("2h")
    assert ask("b@example.com")["status"] == "ALLOWED"


def test_cancelling_skips_what_has_not_started_and_takes_no_more(gateway, outsider):
    started = outsider.started()
    ready = [outsider.approved(params={"ready": n}) for n in range(3)]
    waiting = [outsider.suspended(params={"waiting": n}) for n in range(3)]
    gateway.admin.post("/workflows/wf-90124/cancel")
    assert {outsider.call(each)["reason_code"] for each in ready + waiting} == {"CANCELLED"}
    assert gateway.pending() == []
    assert outsider.report(started).json["status"] == "SUCCEEDED"
    refused(outsider.ask(), 409, "cancelled")
    assert outsider.status() == "CANCELLED"


def test_hosted_and_external_workflows_do_not_mix(database, gateway, outsider):
    hosted = System(database, gateway.engine.policies, API_SHOP)
    call = hosted.api_start("Wire 10 cents", workflow_id="hosted")["calls"][0]
    refused(outsider.ask(workflow_id="hosted"), 409, "id_in_use")
    refused(outsider.claim(call), 409, "not_external")
    refused(outsider.report(call), 409, "not_external")
    outsider.suspended()
    start = {"agent": "support", "input": "Hello", "workflow_id": "wf-90124"}
    refused(hosted.agent.post("/workflows", start), 409, "id_in_use")
    refused(hosted.agent.post("/workflows/wf-90124/messages", {"input": "Hi"}), 409, "conflict")


def test_sensitive_params_are_masked_everywhere_but_in_the_claim(gateway, outsider):
    card = "4242424242424242"
    asked = outsider.approved(
        params={"card": card},
        sensitive=["card"],
        reasoning=f"Charge {card}",
        preview={"summary": f"Charges {card}"},
    )
    assert outsider.claim(asked).json["params"] == {"card": card}
    reads = [
        outsider.report(asked, result=f"Charged {card}").json,
        outsider.api.read(f"/approvals/{asked['approval_id']}"),
        outsider.api.read("/workflows/wf-90124"),
        outsider.events(),
    ]
    assert all("••••••" in str(each) and card not in str(each) for each in reads)


def test_a_sensitive_result_is_masked_and_so_are_its_echoes(outsider):
    why = "It replaces 5555 5555 5555 4444"
    asked = outsider.started(tool_use_id="u1", sensitive_result=["token"], reasoning=why)
    refused(outsider.ask(tool_use_id="u1", sensitive_result=True), 409, "id_in_use")

    done = outsider.report(asked, result={"token": "hunter2", "note": "Made HUNTER-2"}).json

    assert done["result"] == {"token": "••••••", "note": "Made ••••••"}
    assert "hunter" not in str(outsider.events()).lower()
    assert "It replaces ••••••" in str(outsider.events())
    assert outsider.ask(sensitive_result="token").status_code == 422


def test_a_misspelt_sensitive_name_is_refused(gateway, outsider):
    assert "`crad`" in refused(outsider.ask(sensitive=["crad"]), 422, "invalid_params")
    assert gateway.calls() == []
    outsider.suspended(sensitive=["card"], schema={"properties": {"card": {"type": "string"}}})


def test_a_repeat_whose_before_has_moved_asks_again(outsider):
    asked = outsider.approved(preview={"before": {"rows": 1}, "after": {"rows": 0}})
    assert outsider.ask(preview={"before": {"rows": 1}}).json["status"] == "ALLOWED"
    again = outsider.suspended(preview={"before": {"rows": 900}, "after": {"rows": 0}})
    assert again["call_id"] == asked["call_id"]
    assert (
        outsider.api.read(f"/approvals/{again['approval_id']}")["preview"]["before"]["rows"] == 900
    )
    refused(outsider.claim(asked), 409, "not_ready")


def test_an_edited_call_whose_before_has_moved_is_revoked(outsider):
    outsider.edit(outsider.suspended(preview={"before": 1}), migration_sql="SELECT 1")
    assert "revoked" in outsider.ask(preview={"before": 2}).json["reason"]


def test_a_repeat_that_masks_more_is_not_the_same_call(outsider):
    first = outsider.suspended(tool_use_id="u1")
    refused(outsider.ask(tool_use_id="u1", sensitive=["migration_sql"]), 409, "id_in_use")
    plain = outsider.suspended()
    masked = outsider.suspended(sensitive=["migration_sql"])
    assert len({first["call_id"], plain["call_id"], masked["call_id"]}) == 3
    assert outsider.suspended()["call_id"] in (plain["call_id"], masked["call_id"])


@pytest.mark.parametrize(("mode", "joins"), [("shadow", False), ("enforce", True)])
def test_only_shadow_mode_lets_an_unknown_call_be_made_again(gateway, outsider, mode, joins):
    gateway.change_policy(f'mode = "{mode}"\n' + POLICY.replace('"low"', '"medium"'))
    first = outsider.ask(tool="lookup_order").json
    outsider.claim(first)
    assert outsider.report(first, "UNKNOWN").json["status"] == "UNKNOWN"
    assert (outsider.ask(tool="lookup_order").json["call_id"] == first["call_id"]) is joins
