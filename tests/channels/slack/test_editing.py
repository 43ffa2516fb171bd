import pytest

from hitl.audit import SYSTEM
from hitl.engine.admission.external import request_action
from hitl.engine.execution.claim import claim
from hitl.records import clicks
from hitl.schemas.requests import ActionRequest, ClaimRequest
from hitl.testing import call
from tests.channels.slack.test_card import markup_in
from tests.support.apps import slack_shop
from tests.support.apps.slack_shop import refund

PARCEL = {"carrier": "post", "kilos": 1.5, "insured": False, "items": ["hat"], "label": " Hi "}


def edit(system, *calls):
    workflow = system.run(*calls or [system.example.call])
    return workflow, system.press(system.cards()[0], "Edit", "ana")


def test_an_edit_from_500_to_200_pays_200_and_both_cards_say_so(system):
    workflow, dialog = edit(system, refund(500))

    system.submit_edit(dialog, {"cents": "200", "Comment": "Half was used"})

    assert system.ran == [("A-100", 200)]
    assert "200" in str(system.messages(workflow.workflow_id)[2])
    old, new = system.cards()
    assert "Edited by ana@example.com" in old.shown
    assert "cents: 500 → 200" in new.shown
    assert "ana@example.com: Half was used\nThe call succeeded." in new.shown
    assert old.buttons == new.buttons == {}


def test_an_edit_counts_only_once_its_preview_is_confirmed(system):
    _, dialog = edit(system, refund(9000))

    first = system.preview(dialog, {"cents": "200000"})
    assert "It then still needs 2 from finance" in first.shown
    second = system.preview(dialog, {"cents": "6000", "order_id": "A\n<!channel>"})
    assert "cents: 9000 → 6000" in second.shown
    assert "Confirming approves the call" in second.shown
    assert "<!channel>" not in markup_in(second.blocks)
    assert "a newer one has replaced it" in system.confirm(first)
    assert (system.ran, len(system.slack.posted)) == ([], 1)

    assert system.confirm(second) is None
    assert system.ran == [("A\n<!channel>", 6000)]


def test_nobody_else_can_confirm_an_editors_preview(system):
    _, dialog = edit(system, refund(9000))
    preview = system.preview(dialog, {"cents": "6000"})
    preview.user = system.users.ben
    assert "Make the edit again" in system.confirm(preview)
    assert system.ran == []


def test_a_dialog_that_an_earlier_version_opened_is_read_as_it_was_written(system):
    _, dialog = edit(system, call("ship", **PARCEL))
    for block in dialog.inputs.values():
        block["block_id"] = block["block_id"].replace("field:", "param:")
    dialog.inputs["items"]["element"]["initial_value"] = '["hat"]'

    assert "changes nothing" in system.submit(dialog)["Comment"]
    assert "as JSON" in system.submit(dialog, {"items": "hat, cap"})["items"]
    assert list(system.submit(dialog, {"items": '["hat", 7]'})) == ["items"]
    assert list(system.submit(dialog, {"items": "[" * 2900})) == ["items"]
    system.submit_edit(dialog, {"items": '["cap", "é"]', "kilos": "2"})

    assert system.ran == [("post", 2, False, ["cap", "é"], " Hi ", None)]


def test_each_param_has_a_field_of_its_type(system):
    _, dialog = edit(system, call("ship", **PARCEL))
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

    changes = {"carrier": "courier", "kilos": ".5", "insured": "yes", "floor": "3"}
    system.submit_edit(dialog, changes | {"items": "cap\né"})

    assert system.ran == [("courier", 0.5, True, ["cap", "é"], " Hi ", 3)]


def test_an_emptied_field_is_null_if_it_may_be_and_otherwise_empty_text(system):
    _, dialog = edit(system, call("ship", **PARCEL, floor=2))
    system.submit_edit(dialog, {"floor": "", "label": ""})
    assert system.ran == [("post", 1.5, False, ["hat"], "", None)]


def test_errors_stand_beside_their_fields_and_the_dialog_can_be_mended(system):
    _, dialog = edit(system, call("ship", **PARCEL))

    assert "number" in system.submit(dialog, {"kilos": "1e999"})["kilos"]
    assert "changes nothing" in system.submit(dialog)["Comment"]
    assert system.ran == []

    system.submit_edit(dialog, {"kilos": "2"})
    assert len(system.ran) == 1


def test_what_the_policy_would_refuse_is_said_in_the_dialog(open_slack_system):
    system = open_slack_system(slack_shop.POLICY.replace("quorum = 2", "require_reason = true"))
    _, dialog = edit(system)
    assert "greater than 0" in system.submit(dialog, {"cents": "-5"})["cents"]
    assert "Nobody spent that much" in system.submit(dialog, {"cents": "9999999"})["Comment"]
    assert "needs a written reason" in system.submit(dialog, {"cents": "200000"})["Comment"]


def test_an_edit_into_a_two_reviewer_rule_needs_that_quorum(system):
    _, dialog = edit(system, refund(500))
    system.submit_edit(dialog, {"cents": "200000"})

    (card,) = system.cards("C0FINANCE")
    assert "1 of 1 from support, and 0 of 2 from finance" in card.shown
    system.press(system.cards()[0].earlier[0], "Approve", "ben")
    assert "superseded" in system.told("ben")[0]
    system.press(card, "Approve", "fay")
    assert system.ran == []
    system.press(card, "Approve", "gus")
    assert system.ran == [("A-100", 200_000)]


def test_a_value_that_slack_would_damage_has_no_field_and_is_kept(system):
    order_id = "A\r\n\u200b100"
    workflow, dialog = edit(system, refund(500, order_id, note="x" * 5000))
    assert list(dialog.inputs) == ["cents", "Comment"]
    assert "Slack cannot edit them: order_id, note." in dialog.shown

    system.submit_edit(dialog, {"cents": "200"})

    (ran,) = system.workflow(workflow.workflow_id).calls
    assert ran.params == {"order_id": order_id, "cents": 200, "note": "x" * 5000}


def test_an_edit_submitted_after_someone_else_decided_is_answered(system):
    _, dialog = edit(system, refund(500))
    preview = system.preview(dialog, {"cents": "200"})
    system.press(system.cards()[0], "Approve", "ben")
    assert "already approved by ben@example.com" in system.confirm(preview)
    assert "Approved by ben@example.com" in system.submit(dialog, {"cents": "200"})["Comment"]
    assert system.ran == [("A-100", 500)]


def test_an_external_call_is_edited_by_its_types_and_its_card_follows_the_claim(system):
    body = {"workflow_id": "theirs", "tool": "refund", "params": {"cents": 9000, "rush": False}}
    asked = request_action(system.engine, "default", SYSTEM, ActionRequest.parse(body), str)
    system.work()
    dialog = system.press(system.cards()[0], "Edit", "ana")

    system.submit_edit(dialog, {"cents": "200", "rush": "yes"})

    assert "the agent that asked may now run the call" in system.cards()[1].shown
    claimed = claim(system.engine, "default", asked.call_id, SYSTEM, ClaimRequest())
    assert repr(claimed.params) == repr({"cents": 200, "rush": True})
    system.work()
    assert "has not finished yet" in system.cards()[1].shown


@pytest.mark.parametrize(
    ("before", "typed", "after"),
    [
        ("    return 1\n", "    return 2\n", "    return 2\n"),
        ("\n\tif a:\n\t\tb\n\n", "if a:\n\t\tc", "\n\tif a:\n\t\tc\n\n"),
        (" ", "x", "x"),
    ],
)
def test_an_edit_keeps_the_outer_white_space_that_slack_trims(system, before, typed, after):
    _, dialog = edit(system, refund(500, before))
    system.submit_edit(dialog, {"order_id": typed})
    assert system.ran == [(after, 500)]


@pytest.mark.parametrize("given", [{"cents": 9000}, {}])
def test_an_optional_param_that_was_left_out_can_be_added(system, given):
    types = {"cents": "integer", "note": "string", "rush": "boolean", "pin": "string"}
    schema = {"properties": {name: {"type": each} for name, each in types.items()}}
    schema["properties"] |= {"banned": False, "x" * 300: {"type": "string"}}
    body = {"workflow_id": "theirs", "tool": "wipe", "risk_tier": "high", "params": given}
    request = ActionRequest.parse(body | {"schema": schema, "sensitive": ["pin"]})
    asked = request_action(system.engine, "default", SYSTEM, request, str)
    system.work()
    dialog = system.press(system.cards()[0], "Edit", "ana")
    assert set(dialog.inputs) == {*types, "Comment"}
    assert "changes nothing" in system.submit(dialog)["Comment"]

    system.submit_edit(dialog, {"rush": "no", "pin": "s3cret-pin"})

    claimed = claim(system.engine, "default", asked.call_id, SYSTEM, ClaimRequest())
    assert claimed.params == given | {"rush": False, "pin": "s3cret-pin"}
    assert "s3cret" not in system.cards()[1].shown


def test_a_click_that_cannot_be_judged_holds_up_edits_only_for_a_while(system):
    workflow, dialog = edit(system, refund(500))
    with system.database.transaction() as tx:
        clicks.receive(tx, "unreadable", workflow.pending_approvals[0], {})
    system.submit_edit(dialog, {"cents": "200"})
    assert "An earlier click" in system.told("ana")[0]

    system.advance("5m")
    system.submit_edit(system.press(system.cards()[0], "Edit", "ana"), {"cents": "200"})

    assert system.ran == [("A-100", 200)]
