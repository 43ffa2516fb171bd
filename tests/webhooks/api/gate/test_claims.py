from concurrent.futures import ThreadPoolExecutor

import pytest

from hitl.audit import SYSTEM
from hitl.engine.execution.holds import hold, release
from hitl.engine.execution.recover import recover
from hitl.store.tables import AlertRow, CallAttachmentRow, JobRow
from tests.support.api import refused
from tests.support.apps.gate_only import POLICY


def test_of_concurrent_claims_one_wins(outsider):
    asked = outsider.approved()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: outsider.claim(asked), range(24)))
    assert sorted(each.status_code for each in answers) == [200] + [409] * 23
    assert outsider.call(asked)["attempt"] == 1


def test_a_claim_needs_no_body(outsider):
    assert outsider.api.post(f"/calls/{outsider.approved()['call_id']}/claim").status_code == 200


@pytest.mark.parametrize("state", [0, "", False, [], {"z": "\0", "a": 10**30}])
def test_state_comes_back_as_it_was(outsider, state):
    back = outsider.claim(outsider.approved(state=state)).json["state"]
    assert repr(back) == repr(state)


def test_state_is_stored_compressed_and_a_ready_call_holds_no_job(gateway, outsider):
    state = [{"role": "user", "content": f"Message {n}"} for n in range(10_000)]
    asked = outsider.approved(state=state)
    gateway.advance_and_sweep("1s")
    assert len(gateway.rows(CallAttachmentRow)[0].packed_state) < len(str(state)) / 10
    assert gateway.rows(JobRow) == []
    assert outsider.claim(asked).json["state"] == state


def test_a_claim_with_no_result_becomes_unknown(gateway, outsider):
    asked = outsider.approved()
    outsider.claim(asked, timeout=600)
    gateway.advance_and_sweep("10m")
    assert outsider.call(asked)["status"] == "STARTED"
    gateway.advance_and_sweep("31s")
    call = outsider.call(asked)
    assert (call["status"], outsider.status()) == ("UNKNOWN", "PAUSED_FOR_RESOLUTION")
    assert "Its caller" in call["reason"]
    assert outsider.ask().json["call_id"] == asked["call_id"]
    refused(outsider.claim(asked), 409, "already_claimed")
    assert outsider.report(asked, result="Late").json["status"] == "SUCCEEDED"
    assert outsider.status() == "COMPLETED"


def test_an_unknown_outcome_outranks_a_wait_for_approval(gateway, outsider):
    lost, waiting = outsider.started(), outsider.suspended(params={})
    outsider.approved(params={"n": 1})
    outsider.report(lost, "UNKNOWN")
    assert outsider.status() == "PAUSED_FOR_RESOLUTION"
    gateway.api_resolve(lost["call_id"], "SUCCEEDED")
    assert outsider.status() == "PAUSED_FOR_APPROVAL"
    gateway.api_decide(waiting["approval_id"], "REJECTED")
    assert outsider.status() == "RUNNING"


def test_a_rerun_is_claimed_anew_and_an_old_result_only_alerts(gateway, outsider):
    asked = outsider.approved(state="kept")
    first = outsider.claim(asked).json
    gateway.advance_and_sweep("1m")
    gateway.api_resolve(asked["call_id"], "RETRY")
    assert outsider.claim(asked).json == first | {"attempt": 2}
    assert outsider.report(asked, attempt=1).json["status"] == "STARTED"
    assert len(gateway.rows(AlertRow)) == 1
    assert outsider.report(asked, attempt=2).json["status"] == "SUCCEEDED"


@pytest.mark.parametrize("outcome", ["SUCCEEDED", "FAILED", "UNKNOWN"])
def test_the_same_result_again_changes_nothing(outsider, outcome):
    asked = outsider.started()
    call, events = outsider.report(asked, outcome, result="So it was").json, outsider.events()
    assert call["status"] == outcome
    assert "So it was" in (call["result"] or call["reason"])
    assert outsider.report(asked, outcome, result="So it was").json == call
    assert outsider.events() == events


def test_a_result_is_final_unless_it_was_unknown(outsider):
    asked = outsider.started()
    outsider.report(asked, "UNKNOWN")
    assert outsider.report(asked, "FAILED").json["status"] == "FAILED"
    refused(outsider.report(asked, "SUCCEEDED"), 409, "already_reported")


@pytest.mark.parametrize("attempt", [0, 1])
def test_a_result_needs_a_claim(outsider, attempt):
    refused(outsider.report(outsider.approved(), attempt=attempt), 409, "stale_attempt")


def test_a_low_call_with_no_result_pages_nobody(gateway, outsider):
    asked = outsider.ask(tool="lookup_order").json
    outsider.claim(asked)
    gateway.advance_and_sweep("1m")
    call = outsider.call(asked)
    assert (call["status"], call["resolution"]) == ("FAILED", None)
    assert "outcome is unknown" in call["reason"]


@pytest.mark.parametrize("noticed_by", ["sweep", "claim", "repeat"])
def test_unclaimed_calls_lapse(gateway, outsider, noticed_by):
    bodies = [{"tool_use_id": "approved"}, {"tool_use_id": "allowed", "tool": "lookup_order"}]
    asked = [outsider.approved(**bodies[0]), outsider.ask(**bodies[1]).json]
    gateway.advance_and_sweep("23h")
    assert [outsider.call(each)["status"] for each in asked] == ["READY", "READY"]
    gateway.advance("1h")
    for each, body in zip(asked, bodies, strict=True):
        if noticed_by == "sweep":
            gateway.advance_and_sweep("0s")
        elif noticed_by == "claim":
            refused(outsider.claim(each), 409, "skipped")
        else:
            assert outsider.ask(**body).json["status"] == "DENIED"
        assert outsider.call(each)["reason_code"] == "REVOKED"
    assert outsider.status() == "COMPLETED"


def test_a_rerun_that_needs_no_approval_lapses_too(gateway, outsider):
    gateway.change_policy(POLICY.replace('"low"', '"medium"'))
    asked = outsider.ask(tool="lookup_order").json
    outsider.claim(asked)
    gateway.advance_and_sweep("30h")
    assert gateway.api_resolve(asked["call_id"], "RETRY")["status"] == "READY"
    gateway.advance_and_sweep("23h")
    assert outsider.call(asked)["status"] == "READY"
    gateway.advance_and_sweep("1h")
    assert outsider.call(asked)["reason_code"] == "REVOKED"


def test_a_hold_stops_a_claim_until_it_is_released(gateway, outsider):
    asked, scope = outsider.approved(), {"tenant": None, "tool": "execute_database_migration"}
    hold(gateway.engine.database, SYSTEM, reason="An incident", **scope)
    assert "An incident" in refused(outsider.claim(asked), 409, "held")
    release(gateway.engine.database, SYSTEM, **scope)
    assert outsider.claim(asked).status_code == 200


@pytest.mark.parametrize(
    ("policy", "code", "status"),
    [
        (POLICY + '[[rules]]\nname = "no"\ntool = "*"\naction = "deny"', "skipped", "COMPLETED"),
        (POLICY.replace('"low"', '"high"'), "not_ready", "PAUSED_FOR_APPROVAL"),
        (POLICY.replace("lookup_*", "other"), "not_ready", "PAUSED_FOR_APPROVAL"),
    ],
    ids=["denied", "raised", "unlisted"],
)
def test_a_claim_is_judged_by_todays_policy(gateway, outsider, policy, code, status):
    asked = outsider.ask(tool="lookup_order").json
    gateway.change_policy(policy)
    refused(outsider.claim(asked), 409, code)
    assert outsider.status() == status


def test_a_raised_tier_that_still_allows_does_not_refuse_the_claim(gateway, outsider):
    asked = outsider.ask(tool="lookup_order").json
    gateway.change_policy(POLICY.replace('"low"', '"medium"'))
    assert outsider.claim(asked).status_code == 200
    assert outsider.call(asked)["risk_tier"] == "MEDIUM"


def test_after_a_restore_no_open_call_can_be_claimed(gateway, outsider):
    asked = [outsider.approved(params={"n": n}) for n in range(3)]
    recover(gateway.engine, SYSTEM)
    for each in asked:
        assert "UNKNOWN" in refused(outsider.claim(each), 409, "already_claimed")
