"""Whoever asked cannot approve, however their address is written."""

import pytest
import sqlalchemy as sa

from hitl.errors import PolicyError
from hitl.policy import Policies
from hitl.store.tables import ApprovalRow, CallRow
from tests.support.api import refused
from tests.support.apps.api_shop import API_SHOP, POLICY
from tests.support.people import ANA
from tests.support.system import System

START = {"agent": "support", "input": "Refund 8000 cents"}
ASK = {"workflow_id": "job", "tool": "migrate", "params": {}}
SPELLINGS = [" ANA@Example.com ", "ana+ops@example.com", "Lopez, Ana <Ana+x@example.com>"]


def assert_only_others_decide(system, approval_id):
    path = f"/approvals/{approval_id}/decision"
    assert system.ana.read("/approvals", mine=True)["items"] == []
    refused(system.ana.post(path, {"decision": "APPROVED"}), 403, "own_request")
    ben = system.reviewer("ben")
    assert len(ben.read("/approvals", mine=True)["items"]) == 1
    assert ben.post(path, {"decision": "APPROVED"}).json["status"] == "RESUMED"


def site_with(database, folder, policy):
    (folder / "policy.toml").write_text(policy)
    return System(database, Policies(folder / "policy.toml"), API_SHOP)


def test_every_spelling_of_an_address_is_one_person(system):
    for spelling in SPELLINGS:
        paused = system.api_start("Refund 8000 cents", requested_by=spelling)
        assert_only_others_decide(system, *paused["pending_approvals"])
    for other in ("ana@example.org", "diana@example.com"):
        paused = system.api_start("Refund 8000 cents", requested_by=other)
        assert len(system.ana.read("/approvals", mine=True)["items"]) == 1
        assert system.ana.decide(paused).status_code == 200


def test_what_is_not_one_address_is_refused(system):
    odd = (f"{ANA}, ben@example.com", f"{ANA}.", f"ana\u200b{ANA[3:]}", f"\uff41{ANA[1:]}")
    for text in ("", " ", "ana", "Ana <ana>", *odd):
        for path, body in (("/workflows", START), ("/action-request", ASK)):
            answer = system.agent.post(path, body | {"requested_by": text})
            assert "requested_by: Must be one email address" in refused(answer, 422, "invalid")


def test_requesters_that_the_first_release_stored_as_free_text_are_barred(system, database):
    for stored in ("ana", "ana lopez", f"ana <{ANA}>", f"mia@example.com, ana+ops{ANA[3:]}"):
        paused = system.api_start("Refund 8000 cents")
        with database.transaction() as tx:
            for table in (CallRow, ApprovalRow):
                tx.execute(sa.update(table).values(requested_by=stored))
        assert_only_others_decide(system, *paused["pending_approvals"])


def test_a_token_with_an_address_asks_as_that_person(system):
    hers = system.caller("agent", name="default", email=ANA)

    paused = system.api_start("Refund 8000 cents", hers)
    assert paused["requested_by"] == ANA
    assert_only_others_decide(system, *paused["pending_approvals"])
    system.agent.post("/action-request", ASK | {"tool": "other"})
    assert len(system.ana.read("/approvals", mine=True)["items"]) == 1
    system.agent.post(f"/calls/{system.agent.read('/calls')['items'][0]['call_id']}/cancel")
    assert_only_others_decide(system, hers.post("/action-request", ASK).json["approval_id"])

    assert system.api_start("Hello", hers, requested_by=SPELLINGS[2])["requested_by"] == ANA
    for path, body in (("/workflows", START), ("/action-request", ASK)):
        answer = hers.post(path, body | {"requested_by": "ben@example.com"})
        refused(answer, 403, "wrong_requester")
    nobodys = system.api_start("Hello")
    answer = hers.post(f"/workflows/{nobodys['workflow_id']}/messages", {"input": START["input"]})
    refused(answer, 403, "wrong_requester")


def test_two_addresses_of_one_person_count_once_in_a_quorum(database, tmp_path):
    policy = POLICY.replace('"gus@example.com"', '"fay+2@example.com", "gus@example.com"')
    system = site_with(database, tmp_path, policy)
    paused = system.api_start("Wire 200000 cents")

    assert system.reviewer("fay").decide(paused).json["status"] == "RECORDED"
    refused(system.reviewer("fay+2").decide(paused), 409, "already_voted")

    approval = system.agent.read(f"/approvals/{paused['pending_approvals'][0]}")
    assert (approval["votes_needed"], approval["quorums"][0]["votes"]) == (1, 1)
    assert system.reviewer("gus").decide(paused).json["status"] == "RESUMED"
    with pytest.raises(PolicyError, match="has 1 member"):
        site_with(database, tmp_path, POLICY.replace("gus@", "fay+2@"))


def test_a_tag_does_not_get_past_a_rule_about_a_person(database, tmp_path):
    rule = """
    [[rules]]
    name = "not-ana"
    tool = "refund"
    when = "requested_by == 'ana@example.com'"
    action = "deny"
    """
    system = site_with(database, tmp_path, POLICY + rule)

    (call,) = system.api_start("Refund 10 cents", requested_by="ana+x@example.com")["calls"]

    assert call["reason_code"] == "DENIED"
    with pytest.raises(PolicyError, match=r"no \+tag"):
        site_with(database, tmp_path, POLICY + rule.replace("ana@", "ana+x@"))


def test_one_persons_start_never_joins_anothers(system):
    hers, his = (
        system.caller("agent", name="desk", email=each) for each in (ANA, "ben@example.com")
    )
    named, keyed = START | {"workflow_id": "w"}, {"Idempotency-Key": "1"}

    assert [hers.post("/workflows", named).status_code for _ in range(2)] == [202, 200]
    refused(his.post("/workflows", named), 409, "id_in_use")
    started = [each.post("/workflows", START, headers=keyed).json for each in (hers, his)]
    assert [each["requested_by"] for each in started] == [ANA, "ben@example.com"]
