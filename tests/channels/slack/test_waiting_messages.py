"""A user's message on Slack cards, and the clicks that were made without it."""

from copy import deepcopy

from hitl import limits
from hitl.audit import SYSTEM
from hitl.engine.workflows import lifecycle
from tests.channels.slack.conftest import refund

STOP = "STOP, do not refund <!channel> *now*"


def say_stop(office, workflow):
    office.h.send(workflow.workflow_id, STOP)
    office.work()


def test_the_card_starts_with_the_message_and_only_its_new_buttons_approve(office):
    workflow = office.ask()
    before = deepcopy(office.cards()[0])
    # With no message waiting, the buttons are those of cards posted by earlier releases.
    assert [b["block_id"].count(":") for b in before.blocks if b["type"] == "actions"] == [1]
    say_stop(office, workflow)

    (card,) = office.cards()
    assert card.blocks[2]["elements"][0]["elements"] == [{"type": "text", "text": STOP}]
    office.press(before, "Approve", "ana")
    (told,) = office.told("ana")
    assert "did not count" in told and STOP in told and office.effects == []

    office.press(card, "Approve", "ana")
    assert office.effects == [("A-100", 8000)]


def test_an_edit_from_an_older_dialog_does_not_count_but_a_rejection_does(office):
    workflow = office.ask()
    (card,) = office.cards()
    editing, rejecting = office.press(card, "Edit", "ana"), office.press(card, "Reject", "ben")
    say_stop(office, workflow)

    office.submit(editing, {"cents": "50"})
    assert STOP in office.told("ana")[0] and office.effects == []

    office.submit(rejecting, {"In your own words": "No"})
    assert office.h.approval(*workflow.pending_approvals).status == "REJECTED"


def test_a_click_received_before_the_message_does_not_start_the_call_after_it(office):
    workflow = office.ask()
    office.send(office.slack.click(office.cards()[0], "Approve", office.users.ana))

    lifecycle.send_message(office.engine, "default", workflow.workflow_id, SYSTEM, STOP)
    office.work()

    assert STOP in office.told("ana")[0] and office.effects == []


def test_whoever_had_voted_is_called_back_even_after_the_reminder(office):
    workflow = office.ask(refund(200_000))
    office.h.advance("1h")
    office.press(office.cards("C0FINANCE")[0], "Approve", "fay")

    say_stop(office, workflow)

    card, _, recall = office.slack.messages("C0FINANCE")
    assert "fay@example.com approved before the user wrote" in card.shown
    assert "0 of 2" in card.shown and office.users.fay.id in recall.text


def test_long_messages_do_not_crowd_out_the_last(office):
    workflow = office.ask()
    for _ in range(limits.QUEUED_MESSAGES - 1):
        lifecycle.send_message(office.engine, "default", workflow.workflow_id, SYSTEM, "é" * 20_000)
    say_stop(office, workflow)

    (card,) = office.cards()
    assert STOP in card.shown and office.press(card, "Show all", "ana")


def test_a_forks_card_names_the_admin_and_their_words(office):
    parent = office.ask(refund(50))
    office.h.fork(parent.workflow_id, 2, input="Pay it all", replies=[refund(60)])
    office.work()

    (card,) = office.cards()
    assert "Forked by test, who added this message as if from the user: Pay it all" in card.shown
    assert card.shown.count("Pay it all") == 1
