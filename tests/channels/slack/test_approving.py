from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa

from hitl.audit import SYSTEM, Actor
from hitl.channels.timer_thread import TimerThread
from hitl.engine.execution.holds import hold, release
from hitl.engine.execution.start import start_next_call
from hitl.errors import Conflict
from hitl.jobs import Kind
from hitl.records import clicks
from hitl.schemas.enums import Via
from hitl.store.tables import JobRow
from hitl.testing import call
from tests.channels.slack.conftest import refund


def test_one_click_runs_the_call_and_the_card_says_who_decided_and_how_it_ended(office):
    workflow = office.ask()
    (card,) = office.cards()
    assert list(card.buttons) == ["Approve", "Reject", "Edit"]

    office.press(card, "Approve", "ana", "Checked the order")

    assert office.h.workflow(workflow.workflow_id).status == "COMPLETED"
    assert office.effects == [("A-100", 8000)]
    assert "Approved by ana@example.com: Checked the order\nThe call succeeded." in card.shown
    assert (card.buttons, card.inputs, office.slack.ephemerals) == ({}, {}, [])
    (event,) = office.events("approval.approved")
    assert (event.actor, event.via) == ("ana@example.com", "SLACK")
    assert (event.data["reason"], event.data["account"]) == (
        "Checked the order",
        office.users.ana.id,
    )


def test_acknowledging_an_approval_asks_nothing_of_slack_and_runs_nothing(office):
    office.ask()
    calls_before = len(office.slack.calls)

    answer = office.send(office.slack.click(office.cards()[0], "Approve", office.users.ana))

    assert (answer.status_code, answer.data) == (200, b"")
    assert (len(office.slack.calls), office.effects) == (calls_before, [])
    office.work()
    assert office.effects == [("A-100", 8000)]


def test_the_card_shows_processing_even_when_no_worker_is_running(office):
    office.ask()
    (card,) = office.cards()
    office.alarms.clear()
    office.send(office.slack.click(card, "Approve", office.users.ana))

    office.alarms.pop()()

    assert "Processing a click" in card.shown
    office.work()
    assert "Processing" not in card.shown


def test_in_a_burst_few_cards_show_processing_and_every_click_counts(office, monkeypatch):
    for cents in range(8000, 8005):
        office.ask(refund(cents))
    office.alarms.clear()
    monkeypatch.setattr(TimerThread, "pending", property(lambda _: len(office.alarms)))
    for card in office.cards():
        office.send(office.slack.click(card, "Approve", office.users.ana))

    for show in office.alarms:
        show()

    assert sum("Processing a click" in card.shown for card in office.cards()) == 3
    office.work()
    assert sum("The call succeeded." in card.shown for card in office.cards()) == 5


def test_a_slow_processing_notice_does_not_outlive_the_decision(office):
    office.ask()
    (card,) = office.cards()
    office.alarms.clear()
    office.send(office.slack.click(card, "Approve", office.users.ana))
    hold = office.slack.hold("response_url")

    with ThreadPoolExecutor() as threads:
        notice = threads.submit(office.alarms.pop())
        hold.wait_for_request()
        office.work()
        hold.release()
        notice.result()

    assert "Processing a click" in card.shown
    office.work()
    assert "The call succeeded." in card.shown
    assert card.buttons == {}


def test_the_card_says_why_a_call_failed(office):
    office.ask(refund(8000, "closed"))
    (card,) = office.cards()
    office.press(card, "Approve", "ana")
    assert "The call failed. It was not executed: The order is closed" in card.shown


def test_the_card_says_when_an_approved_call_is_held(office):
    operator, scope = Actor("ops", Via.CLI), {"tenant": None, "tool": "refund"}
    hold(office.database, operator, reason="The bank is down", **scope)
    office.ask()
    (card,) = office.cards()
    office.press(card, "Approve", "ana")
    assert "Held by ops: The bank is down" in card.shown
    release(office.database, operator, **scope)
    office.work()
    assert card.shown.count("The call succeeded.") == 1 and "Held" not in card.shown


def test_a_released_call_is_no_longer_said_to_be_held_once_it_starts(office):
    hold(office.database, SYSTEM, tenant=None, tool="refund", reason="The bank is down")
    office.ask()
    (card,) = office.cards()
    office.press(card, "Approve", "ana")
    release(office.database, SYSTEM, tenant=None, tool="refund")
    with office.database.transaction() as tx:
        job = tx.one(sa.select(JobRow).filter_by(kind=Kind.RUN_CALL))

    assert start_next_call(office.h._engine, job.job_id)
    office.work()

    assert "Processing: the call has not finished yet." in card.shown
    assert "hold" not in card.shown


def test_a_critical_call_is_approved_only_with_a_reason(office):
    office.ask(call("close_shop"))
    (card,) = office.cards()

    dialog = office.press(card, "Approve", "ana", "   ")
    assert office.effects == []
    assert office.submit(dialog, "The lease has ended") == {}

    assert office.effects == ["closed"]
    assert office.events("approval.approved")[0].data["reason"] == "The lease has ended"


def test_a_reason_typed_on_the_card_needs_no_dialog(office):
    office.ask(call("close_shop"))
    assert office.press(office.cards()[0], "Approve", "ana", "The lease has ended") is None
    assert office.effects == ["closed"]


def test_a_person_counts_once_across_channels_and_the_requester_not_at_all(office):
    workflow = office.ask(refund(200_000), requested_by="Hal@Example.com")
    (card,) = office.cards("C0FINANCE")
    assert "0 of 2 from finance" in card.shown

    office.press(card, "Approve", "fay")
    with pytest.raises(Conflict, match="via slack"):
        office.h.decide(workflow.pending_approvals[0], "APPROVED", approver="fay@example.com")
    office.press(card, "Approve", "fay")
    office.press(card, "Approve", "hal")

    assert "Approved by fay@example.com.\nApprovals: 1 of 2 from finance." in card.shown
    assert "counts once" in office.told("fay")[0]
    assert "You asked for this" in office.told("hal")[0]
    assert office.effects == []
    office.press(card, "Approve", "gus")
    assert office.effects == [("A-100", 200_000)]


def test_a_decision_made_elsewhere_takes_the_buttons_away(office):
    workflow = office.ask()
    office.h.decide(workflow.pending_approvals[0], "APPROVED", approver="ben@example.com")
    (card,) = office.cards()
    assert card.buttons == {}
    assert "Approved by ben@example.com." in card.shown


def test_a_cancelled_workflow_withdraws_its_card(office):
    office.h.cancel(office.ask().workflow_id)
    (card,) = office.cards()
    assert card.buttons == {}
    assert "This was withdrawn." in card.shown


def test_a_larger_second_payment_gets_a_card_of_its_own(office):
    office.ask(refund(5000), refund(6000))
    office.press(office.cards()[0], "Approve", "ana")

    first, second = office.cards()
    office.press(first.earlier[0], "Approve", "ben")

    assert "cents: 6000" in second.shown
    assert "Approve" in second.buttons
    assert office.effects == [("A-100", 5000)]


def test_copies_of_one_click_make_one_decision_and_no_complaint(office):
    office.ask()
    signed = office.slack.click(office.cards()[0], "Approve", office.users.ana)
    for _ in range(2):
        assert [office.send(signed).status_code for _ in range(3)] == [200] * 3
        office.work()
    assert len(office.events("decision.recorded")) == len(office.effects) == 1
    assert office.slack.ephemerals == []


def test_an_earlier_rejection_wins_though_its_sender_is_slow_to_identify(office):
    workflow = office.ask()
    (card,) = office.cards()
    dialog = office.press(card, "Reject", "ben")
    office.send(office.slack.submit(dialog, {"Reason": "Wrong amount"}))
    office.send(office.slack.click(card, "Approve", office.users.ana))
    office.slack.fail("users.info", 503)

    office.work()

    assert office.h.approval(workflow.pending_approvals[0]).status == "REJECTED"
    assert office.effects == []
    assert "already rejected by ben@example.com" in office.told("ana")[0]


def test_a_click_made_in_time_counts_though_slack_is_down_until_after_the_expiry(office):
    office.ask()
    office.h.advance(timedelta(hours=3, minutes=59))
    office.slack.fail("users.info", 429, retry_after=120)
    office.press(office.cards()[0], "Approve", "ana")
    assert office.effects == []

    office.h.advance("3m")

    assert office.effects == [("A-100", 8000)]


def test_a_click_that_cannot_be_judged_holds_up_later_ones_only_for_a_while(office):
    (approval_id,) = office.ask().pending_approvals
    with office.database.transaction() as tx:
        clicks.receive(tx, "unreadable", approval_id, {})

    office.press(office.cards()[0], "Approve", "ana")
    assert office.effects == []
    office.h.advance("6m")

    assert office.effects == [("A-100", 8000)]
    assert office.cards()[1].text == "A click job keeps failing"
