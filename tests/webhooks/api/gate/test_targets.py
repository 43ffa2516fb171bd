"""An external call is asked about, shown and claimed with its target."""

import pytest

from hitl.channels.email.render import main_sections
from hitl.channels.slack import render
from hitl.views import read_card
from tests.support.api import refused
from tests.support.apps.inbox_shop import INBOX_SHOP
from tests.support.cli import Cli
from tests.support.people import ANA
from tests.support.purges import holding, purge
from tests.support.system import System
from tests.webhooks.api.gate.conftest import MIGRATION

ONE, OTHER = "1f" * 32, "2e" * 32


@pytest.mark.parametrize(("asked_on", "claimed_on"), [("a", "b"), ("a", None)])
def test_a_claim_on_another_target_is_refused_and_spends_nothing(outsider, asked_on, claimed_on):
    asked = outsider.approved(target=asked_on)

    refused(outsider.claim(asked, target=claimed_on), 409, "wrong_target")

    assert outsider.claim(asked, target=asked_on).json["attempt"] == 1


@pytest.mark.parametrize("tool_use_id", [None, "u-1"])
def test_a_repeat_joins_only_the_call_for_its_own_target(outsider, tool_use_id):
    def ask(target):
        return outsider.suspended(target=target, tool_use_id=tool_use_id)["call_id"]

    first = [ask(each) for each in ("staging", "production", None)]

    assert len(set(first)) == 3
    assert [ask(each) for each in ("staging", "production", None)] == first


@pytest.mark.parametrize("winner", ["staging", "qa"])
def test_claiming_an_id_on_one_target_ends_its_other_requests(gateway, outsider, winner):
    asked = {each: outsider.approved(tool_use_id="u-1", target=each) for each in ("staging", "qa")}
    outsider.suspended(tool_use_id="u-1", target="production")

    assert outsider.claim(asked[winner], target=winner).status_code == 200

    assert sorted(each["status"] for each in gateway.calls()) == ["SKIPPED", "SKIPPED", "STARTED"]
    assert (gateway.pending(), outsider.status()) == ([], "RUNNING")
    again = outsider.ask(tool_use_id="u-1", target="fourth").json
    refused(outsider.claim(again, target="fourth"), 409, "already_claimed")


def test_a_rejected_id_is_not_asked_about_for_another_target(gateway, outsider):
    asked = outsider.suspended(tool_use_id="u-1", target="staging")
    gateway.api_decide(asked["approval_id"], "REJECTED")

    assert outsider.ask(tool_use_id="u-1", target="production").json["status"] == "DENIED"
    refused(outsider.ask(tool_use_id="u-1", target="production", params={}), 409, "id_in_use")


@pytest.mark.parametrize("target", ["", "two\nlines", "x" * 301, 7])
def test_a_target_is_one_line_of_text(outsider, target):
    assert outsider.ask(target=target).status_code == 422


def test_the_api_the_trail_and_the_commands_show_it_masked(gateway, outsider):
    asked = outsider.suspended(target="Vault hunter2", params={"pin": "hunter2"}, sensitive=["pin"])
    hitl = Cli(gateway.env | {"HITL_TOKEN": gateway.ana.token})

    for shown in (
        outsider.call(asked),
        gateway.pending(),
        outsider.events(),
        outsider.claim(asked).json,
        hitl("approvals", "show", asked["approval_id"]),
        hitl("calls", "show", asked["call_id"]),
    ):
        assert "Vault ••••••" in str(shown) and "hunter2" not in str(shown)


def test_cards_and_pages_show_it_until_a_purge(database, tmp_path):
    system = System(database, tmp_path / "policy.toml", INBOX_SHOP)
    approval_id, _ = (
        system.ask_from_outside(
            **MIGRATION, tool_use_id="u-1", target=f"<b>Shop</b> {each}", target_digest=ONE
        )
        for each in ("staging", "production")
    )
    with database.snapshot() as tx:
        card = read_card(tx, system.engine, approval_id)

    assert "Target: <b>Shop</b> staging" in system.person(ANA).open(approval_id)
    assert "On <b>Shop</b> production" in system.person(ANA).get("/approvals")
    assert "<b>Shop</b> staging" in str(render.card_message(card, None)["blocks"])
    assert "<b>Shop</b> staging" in str(list(main_sections(card)))

    assert ONE not in str(card) and len(holding(database, ONE)) == 1

    system.cancel(MIGRATION["workflow_id"])
    purge(system, MIGRATION["workflow_id"])
    assert holding(database, "Shop</b>") == holding(database, ONE) == set()


@pytest.mark.parametrize("line", ["Crm", None])
@pytest.mark.parametrize("tool_use_id", [None, "u-1"])
def test_the_digest_is_compared_and_never_shown(gateway, outsider, line, tool_use_id):
    asked = outsider.approved(target=line, target_digest=ONE, tool_use_id=tool_use_id)
    other = outsider.suspended(target=line, target_digest=OTHER, tool_use_id=tool_use_id)
    assert other["call_id"] != asked["call_id"]

    for wrong in ((line, OTHER), (line, None), ("Db", ONE)):
        answer = outsider.claim(asked, target=wrong[0], target_digest=wrong[1])
        refused(answer, 409, "wrong_target")
        assert ONE not in answer.text
    assert ONE not in str([gateway.calls(), gateway.pending(), outsider.events()])
    assert outsider.claim(asked, target=line, target_digest=ONE).status_code == 200
    assert outsider.ask(target_digest="hunter2").status_code == 422


@pytest.mark.parametrize("tool_use_id", [None, "u-1"])
def test_a_call_with_no_target_goes_on_under_a_mere_digest(outsider, tool_use_id):
    asked = outsider.approved(tool_use_id=tool_use_id)

    assert (
        outsider.ask(tool_use_id=tool_use_id, target_digest=ONE).json["call_id"] == asked["call_id"]
    )
    assert outsider.claim(asked, target_digest=ONE).status_code == 200


@pytest.mark.parametrize("was", ["approved", "suspended"])
@pytest.mark.parametrize("by", ["claim", "request", "request with an id"])
def test_a_call_with_no_target_adopts_one_and_asks_again(gateway, outsider, was, by):
    named = {"tool_use_id": "u-1"} if by.endswith("id") else {}
    asked = getattr(outsider, was)(state={"step": 7}, **named)
    target = {"target": "staging", "target_digest": ONE}

    if by == "claim":
        refused(outsider.claim(asked, **target), 409, "not_ready")
    else:
        assert outsider.suspended(**target, **named)["call_id"] == asked["call_id"]

    (approval,) = gateway.pending()
    assert approval["target"] == "staging" and approval["approval_id"] != asked["approval_id"]
    assert (
        gateway.ana.post(
            f"/approvals/{asked['approval_id']}/decision", {"decision": "REJECTED"}
        ).status_code
        == 409
    )
    assert outsider.status() == "PAUSED_FOR_APPROVAL"
    with gateway.engine.database.snapshot() as tx:
        for each in (asked, approval):
            assert render.card_message(read_card(tx, gateway.engine, each["approval_id"]), None)
        card = str(read_card(tx, gateway.engine, approval["approval_id"]))
    assert (
        ("Approved before" in card) == ("not been shown its target" in card) == (was == "approved")
    )
    gateway.api_decide(approval["approval_id"])
    refused(outsider.claim(asked, target="production"), 409, "wrong_target")
    assert outsider.claim(asked, **target).json["state"] == {"step": 7}


def test_a_call_that_needed_no_approval_adopts_a_target_and_runs(outsider):
    asked = outsider.ask(tool="lookup_order").json

    assert outsider.claim(asked, target="staging").status_code == 200
    assert outsider.call(asked)["target"] == "staging"


def test_a_call_does_not_adopt_a_target_that_its_id_was_already_asked_for(outsider):
    outsider.suspended(tool_use_id="u-1", target="staging")
    asked = outsider.approved(tool_use_id="u-1")

    refused(outsider.claim(asked, target="staging"), 409, "wrong_target")


@pytest.mark.parametrize(
    ("status", "stored", "joins"),
    [
        ("UNKNOWN", {"target": "Bank", "target_digest": ONE}, True),
        ("UNKNOWN", {}, True),
        ("STARTED", {}, True),
        ("UNKNOWN", {"target": "Another bank", "target_digest": ONE}, False),
        ("STARTED", {"target": "Bank", "target_digest": ONE}, False),
    ],
)
def test_a_new_digest_does_not_get_past_a_call_that_may_have_run(outsider, status, stored, joins):
    asked = outsider.approved(**stored)
    outsider.claim(asked, **stored)
    if status == "UNKNOWN":
        outsider.report(asked, status)

    again = outsider.ask(target="Bank", target_digest=OTHER).json

    assert (again["call_id"] == asked["call_id"]) == joins


def test_a_rejection_from_before_targets_stands_for_any(gateway, outsider):
    gateway.api_decide(outsider.suspended()["approval_id"], "REJECTED")

    assert outsider.ask(target="staging").json["status"] == "DENIED"
