import pytest

from hitl.audit import SYSTEM
from hitl.engine.admission.external import request_action
from hitl.engine.execution.claim import claim
from hitl.records import clicks
from hitl.schemas.requests import ActionRequest, ClaimRequest
from hitl.testing import call
from tests.channels.slack.conftest import refund
from tests.support.apps import slack_shop

PARCEL = {"carrier": "post", "kilos": 1.5, "insured": False, "items": ["hat"], "label": " Hi "}


def edit(office, *calls):
    workflow = office.ask(*calls)
    return workflow, office.press(office.cards()[0], "Edit", "ana")


def test_an_edit_from_500_to_200_pays_200_and_both_cards_say_so(office):
    workflow, dialog = edit(office, refund(500))

    assert office.submit(dialog, {"cents": "200", "Comment": "Half was used"}) == {}

    assert office.effects == [("A-100", 200)]
    assert "200" in str(office.h.messages(workflow.workflow_id)[2])
    old, new = office.cards()
    assert "Edited by ana@example.com" in old.shown
    assert "cents: 500 → 200" in new.shown
    assert "ana@example.com: Half was used\nThe call succeeded." in new.shown
    assert old.buttons == new.buttons == {}


def test_each_param_has_a_field_of_its_type(office):
    _, dialog = edit(office, call("ship", **PARCEL))
    kinds = {name: block["element"]["type"] for name, block in dialog.inputs.items()}
    assert kinds == {
        "carrier": "static_select",
        "kilos": "number_input",
        "insured": "static_select",
        "items": "plain_text_input",
        "label": "plain_text_input",
        "floor": "number_input",
        "Comment": "plain_text_input",
    }
    assert dialog.inputs["kilos"]["hint"]["text"] == "With the box."

    changes = {"carrier": "courier", "kilos": ".5", "insured": "true", "floor": "3"}
    assert office.submit(dialog, changes | {"items": '["cap", "é"]'}) == {}

    assert office.effects == [("courier", 0.5, True, ["cap", "é"], " Hi ", 3)]


def test_an_emptied_field_is_null_if_it_may_be_and_otherwise_empty_text(office):
    _, dialog = edit(office, call("ship", **PARCEL, floor=2))
    office.submit(dialog, {"floor": "", "label": ""})
    assert office.effects == [("post", 1.5, False, ["hat"], "", None)]


def test_errors_stand_beside_their_fields_and_the_dialog_can_be_mended(office):
    _, dialog = edit(office, call("ship", **PARCEL))

    errors = office.submit(dialog, {"items": "hat, cap", "kilos": "1e999"})
    assert "as JSON" in errors["items"]
    assert "finite" in errors["kilos"]
    assert "valid string" in office.submit(dialog, {"items": '["hat", 7]'})["items"]
    assert list(office.submit(dialog, {"items": "[" * 2900})) == ["items"]
    assert "changes nothing" in office.submit(dialog)["Comment"]
    assert office.effects == []

    assert office.submit(dialog, {"kilos": "2"}) == {}
    assert len(office.effects) == 1


def test_what_the_policy_would_refuse_is_said_in_the_dialog(open_office):
    office = open_office(slack_shop.POLICY.replace("quorum = 2", "require_reason = true"))
    _, dialog = edit(office)
    assert "greater than 0" in office.submit(dialog, {"cents": "-5"})["cents"]
    assert "Nobody spent that much" in office.submit(dialog, {"cents": "9999999"})["Comment"]
    assert "needs a written reason" in office.submit(dialog, {"cents": "200000"})["Comment"]


def test_an_edit_into_a_two_reviewer_rule_needs_that_quorum(office):
    _, dialog = edit(office, refund(500))
    office.submit(dialog, {"cents": "200000"})

    (card,) = office.cards("C0FINANCE")
    assert "1 of 1 from support, and 0 of 2 from finance" in card.shown
    office.press(office.cards()[0].earlier[0], "Approve", "ben")
    assert "superseded" in office.told("ben")[0]
    office.press(card, "Approve", "fay")
    assert office.effects == []
    office.press(card, "Approve", "gus")
    assert office.effects == [("A-100", 200_000)]


def test_a_value_that_slack_would_damage_has_no_field_and_is_kept(office):
    order_id = "A\r\n\u200b100"
    workflow, dialog = edit(office, refund(500, order_id, note="x" * 5000))
    assert list(dialog.inputs) == ["cents", "Comment"]
    assert "Slack cannot edit them: order_id, note." in dialog.shown

    office.submit(dialog, {"cents": "200"})

    (ran,) = office.h.workflow(workflow.workflow_id).calls
    assert ran.params == {"order_id": order_id, "cents": 200, "note": "x" * 5000}


def test_an_edit_submitted_after_someone_else_decided_is_answered(office):
    _, dialog = edit(office, refund(500))
    office.press(office.cards()[0], "Approve", "ben")
    office.submit(dialog, {"cents": "200"})
    assert "already approved by ben@example.com" in office.told("ana")[0]
    assert office.effects == [("A-100", 500)]


def test_an_external_call_is_edited_by_its_types_and_its_card_follows_the_claim(office):
    body = {"workflow_id": "theirs", "tool": "refund", "params": {"cents": 9000, "rush": False}}
    asked = request_action(office.engine, "default", SYSTEM, ActionRequest.parse(body), str)
    office.work()
    dialog = office.press(office.cards()[0], "Edit", "ana")

    assert office.submit(dialog, {"cents": "200", "rush": "true"}) == {}

    assert "the agent that asked may now run the call" in office.cards()[1].shown
    claimed = claim(office.engine, "default", asked.call_id, SYSTEM, ClaimRequest())
    assert repr(claimed.params) == repr({"cents": 200, "rush": True})
    office.work()
    assert "has not finished yet" in office.cards()[1].shown


@pytest.mark.parametrize(
    ("before", "typed", "after"),
    [
        ("    return 1\n", "    return 2\n", "    return 2\n"),
        ("\n\tif a:\n\t\tb\n\n", "if a:\n\t\tc", "\n\tif a:\n\t\tc\n\n"),
        (" ", "x", "x"),
    ],
)
def test_an_edit_keeps_the_outer_white_space_that_slack_trims(office, before, typed, after):
    _, dialog = edit(office, refund(500, before))
    assert office.submit(dialog, {"order_id": typed}) == {}
    assert office.effects == [(after, 500)]


@pytest.mark.parametrize("given", [{"cents": 9000}, {}])
def test_an_optional_param_that_was_left_out_can_be_added(office, given):
    types = {"cents": "integer", "note": "string", "rush": "boolean", "pin": "string"}
    schema = {"properties": {name: {"type": each} for name, each in types.items()}}
    schema["properties"] |= {"banned": False, "x" * 300: {"type": "string"}}
    body = {"workflow_id": "theirs", "tool": "wipe", "risk_tier": "high", "params": given}
    request = ActionRequest.parse(body | {"schema": schema, "sensitive": ["pin"]})
    asked = request_action(office.engine, "default", SYSTEM, request, str)
    office.work()
    dialog = office.press(office.cards()[0], "Edit", "ana")
    assert set(dialog.inputs) == {*types, "Comment"}
    assert "changes nothing" in office.submit(dialog)["Comment"]

    assert office.submit(dialog, {"rush": "false", "pin": "s3cret-pin"}) == {}

    claimed = claim(office.engine, "default", asked.call_id, SYSTEM, ClaimRequest())
    assert claimed.params == given | {"rush": False, "pin": "s3cret-pin"}
    assert "s3cret" not in office.cards()[1].shown


def test_a_click_that_cannot_be_judged_holds_up_edits_only_for_a_while(office):
    workflow, dialog = edit(office, refund(500))
    with office.database.transaction() as tx:
        clicks.receive(tx, "unreadable", workflow.pending_approvals[0], {})
    office.submit(dialog, {"cents": "200"})
    assert "An earlier click" in office.told("ana")[0]

    office.h.advance("5m")
    office.submit(office.press(office.cards()[0], "Edit", "ana"), {"cents": "200"})

    assert office.effects == [("A-100", 200)]
