"""Sensitive params: whole for the tool and the model, masked for everyone else."""

import dataclasses

import pytest
import sqlalchemy as sa

from hitl import NotExecuted
from hitl.audit import Actor
from hitl.channels.cards import read_card
from hitl.engine import views
from hitl.engine.click import vet_edit
from hitl.engine.reveal import reveal
from hitl.masks import MASK
from hitl.schemas.enums import Via
from hitl.store.tables import AlertRow, ApprovalRow, AuditEventRow, AuditValuesRow, ResolutionRow
from hitl.testing import say
from tests.gate.desk import ANA, BEN, FAY, lookup, refused
from tests.gate.payments import CARD, PIN, transfer

NEW_CARD, NEW_PIN = '5500 "0000" 0004', "9042"


def everything_shown(h):
    """Every read, every card, and the audit's own tables."""
    window = views.Window()
    with h.engine.database.snapshot() as tx:
        (workflow,) = views.workflows(tx, "default", window).items
        of_it = tx, "default", workflow.workflow_id
        reviews = [
            row for table in (ApprovalRow, ResolutionRow) for row in tx.all(sa.select(table))
        ]
        return repr(
            [
                workflow,
                views.calls(tx, "default", window),
                views.approvals(tx, h.engine.policies, "default", window),
                views.checkpoint(*of_it, workflow.checkpoint_id),
                views.checkpoints(*of_it, window),
                [dataclasses.asdict(read_card(tx, h.engine, each.review_id)) for each in reviews],
                [tx.all(sa.select(table)) for table in (AuditEventRow, AuditValuesRow, AlertRow)],
            ]
        )


def leaks(h):
    shown = everything_shown(h)
    assert MASK in shown
    pins = [f"{quote}{pin}{quote}" for pin in (PIN, NEW_PIN) for quote in ("'", '"')]
    return [each for each in ("4111 1", "5500 ", *pins) if each in shown]


def test_no_read_card_or_event_has_the_value_and_the_tool_and_the_model_do(payments):
    total = 'total = { of = "params.cents", per = "params.pin", within = "1h", over = 1 }'
    h, bank = payments(total)
    replies = [[say(f"I will use {CARD}."), transfer(), transfer(7)], say(f"Paid with {CARD}.")]
    workflow = h.start("clerk", f"Pay them with {CARD}", replies=replies)
    first, second = workflow.pending_approvals
    assert leaks(h) == []

    h.approve(first, reason=f"{CARD} is ours")
    h.edit(second, card=NEW_CARD, pin=NEW_PIN)

    assert bank.paid == [(500, "DE01", CARD, PIN), (7, "DE01", NEW_CARD, NEW_PIN)]
    assert h.told(workflow)[0]["content"] == f"Charged {CARD}"
    assert h.workflow(workflow.workflow_id).output == f"Paid with {MASK}."
    assert leaks(h) == []


def test_errors_tracebacks_answers_and_logs_are_masked(payments, caplog):
    h, bank = payments()

    def failing(card):
        raise ConnectionError(f"{card!r} timed out")

    bank.effect = failing
    asked = h.asked(transfer())
    h.approve(asked)
    assert f"'{MASK}' timed out" in h.of(asked).calls[0].traceback
    assert leaks(h) == []

    call_id = h.approval(asked).call_id
    h.resolve(call_id, "SUCCEEDED", approver=ANA, reason=f"Saw {CARD}", result={"card": CARD})

    assert leaks(h) == []
    assert ("timed out" in caplog.text, CARD in caplog.text) == (True, False)


def test_a_validators_message_is_masked_for_a_call_and_for_an_edit(payments):
    h, _ = payments()
    asked = h.asked(transfer(card="x4111 1111"), transfer())

    with refused("invalid_params", f"{MASK} is no card"):
        h.edit(asked, card="x5500 0000")

    assert f"{MASK} is no card" in h.of(asked).calls[0].reason
    assert leaks(h) == []


def test_calling_a_text_secret_hides_no_part_of_another_param(payments):
    h, bank = payments()
    bank.accounts["1 thief street"] = "KY99"
    approval = h.approval(h.asked(transfer(payee="1 thief street", card="1 thief")))

    assert (approval.params["payee"], approval.params["card"]) == ("1 thief street", MASK)
    assert approval.preview["summary"] == f"Pay 500 to 1 thief street from {MASK}"
    assert h.events("approval.requested")[0].data["params"] == approval.params


def test_a_mask_sent_back_in_an_edit_is_never_a_value(payments):
    h, bank = payments()
    asked = h.asked(transfer())

    with refused("no_change"):
        h.edit(asked, **h.approval(asked).params)
    with refused("invalid_params", "part of the mask"):
        h.edit(asked, pin=f"{MASK}1")
    h.edit(asked, **h.approval(asked).params | {"cents": 200})

    assert bank.paid == [(200, "DE01", CARD, PIN)]


def test_the_next_card_says_that_a_masked_value_was_changed(payments):
    h, _ = payments("quorum = 2")
    edited = h.edit(h.asked(transfer()), pin=NEW_PIN).approval_id
    assert h.approval(edited).history.text == f"pin: {MASK} → {MASK} (a new value)"


@pytest.mark.parametrize(
    ("who", "name", "code"),
    [(FAY, "card", "not_a_reviewer"), (BEN, "card", "own_request"), (ANA, "cents", "not_found")],
)
def test_only_a_reviewer_of_an_open_request_reveals_a_value_on_the_record(
    payments, who, name, code
):
    h, _ = payments()
    asked = h.asked(transfer(), requested_by=BEN)

    with refused(code):
        reveal(h.engine, "default", asked, Actor(who, Via.WEB), name)
    assert reveal(h.engine, "default", asked, Actor(ANA, Via.WEB), "card") == CARD
    h.reject(asked)
    with refused("already_decided"):
        reveal(h.engine, "default", asked, Actor(ANA, Via.WEB), "card")

    (event,) = h.events("param.revealed")
    assert (event.actor, event.approval_id, event.data) == (ANA, asked, {"name": "card"})


def test_a_value_of_several_lines_is_masked_on_a_card_that_puts_it_on_one(payments):
    h, bank = payments()

    def refusing(card):
        raise NotExecuted(f"{card} is closed")

    bank.effect = refusing
    h.approve(h.asked(transfer(card="4111 1111\n1111  1111")))
    assert leaks(h) == []


def test_reads_of_the_audit_mask_a_value_that_only_later_proved_sensitive(payments):
    h, _ = payments()
    h.asked([say(f"Is {CARD} theirs?"), lookup()], transfer())
    assert h.events("call.requested")[0].data["reasoning"] == f"Is {MASK} theirs?"


def test_checking_an_edit_form_does_not_confirm_a_guess_at_a_masked_value(payments):
    h, _ = payments()
    asked = h.asked(transfer())
    assert vet_edit(h.engine, asked, {"pin": PIN}, "") is None
    with refused("no_change"):
        vet_edit(h.engine, asked, {"cents": 500}, "")
