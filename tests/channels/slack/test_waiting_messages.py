"""A user's message on Slack cards, and the clicks that were made without it."""

from copy import deepcopy

from hitl import limits
from hitl.audit import SYSTEM
from hitl.engine.workflows import lifecycle
from tests.support.apps.slack_shop import refund

STOP = "STOP, do not refund <!channel> *now*"


def say_stop(system, workflow):
    system.send(workflow.workflow_id, STOP)
    system.work()


def test_the_card_starts_with_the_message_and_only_its_new_buttons_approve(system):
    workflow = system.run(refund(8000))
    before = deepcopy(system.cards()[0])
    # With no message waiting, the buttons are those of cards posted by earlier releases.
    assert [b["block_id"].count(":") for b in before.blocks if b["type"] == "actions"] == [1]
    say_stop(system, workflow)

    (card,) = system.cards()
    assert card.blocks[2]["elements"][0]["elements"] == [{"type": "text", "text": STOP}]
    system.press(before, "Approve", "ana")
    (told,) = system.told("ana")
    assert "did not count" in told and STOP in told and system.ran == []

    system.press(card, "Approve", "ana")
    assert system.ran == [("A-100", 8000)]


def test_an_edit_from_an_older_dialog_does_not_count_but_a_rejection_does(system):
    workflow = system.run(refund(8000))
    (card,) = system.cards()
    editing, rejecting = system.press(card, "Edit", "ana"), system.press(card, "Reject", "ben")
    say_stop(system, workflow)

    system.submit_edit(editing, {"cents": "50"})
    assert STOP in system.told("ana")[0] and system.ran == []

    system.submit(rejecting, {"In your own words": "No"})
    assert system.approval(*workflow.pending_approvals).status == "REJECTED"


def test_a_click_received_before_the_message_does_not_start_the_call_after_it(system):
    workflow = system.run(refund(8000))
    system.deliver(system.slack.click(system.cards()[0], "Approve", system.users.ana))

    lifecycle.send_message(system.engine, "default", workflow.workflow_id, SYSTEM, STOP)
    system.work()

    assert STOP in system.told("ana")[0] and system.ran == []


def test_whoever_had_voted_is_called_back_even_after_the_reminder(system):
    workflow = system.run(refund(200_000))
    system.advance("1h")
    system.press(system.cards("C0FINANCE")[0], "Approve", "fay")

    say_stop(system, workflow)

    card, _, recall = system.slack.messages("C0FINANCE")
    assert "fay@example.com approved before the user wrote" in card.shown
    assert "0 of 2" in card.shown and system.users.fay.id in recall.text


def test_long_messages_do_not_crowd_out_the_last(system):
    workflow = system.run(refund(8000))
    for _ in range(limits.QUEUED_MESSAGES - 1):
        lifecycle.send_message(system.engine, "default", workflow.workflow_id, SYSTEM, "é" * 20_000)
    say_stop(system, workflow)

    (card,) = system.cards()
    assert STOP in card.shown and system.press(card, "Show all", "ana")


def test_a_forks_card_names_the_admin_and_their_words(system):
    parent = system.run(refund(50))
    system.fork(parent.workflow_id, 2, input="Pay it all", replies=[refund(60)])
    system.work()

    (card,) = system.cards()
    assert "Forked by test, who added this message as if from the user: Pay it all" in card.shown
    assert card.shown.count("Pay it all") == 1
