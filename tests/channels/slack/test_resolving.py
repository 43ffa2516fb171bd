import pytest
import sqlalchemy as sa

from hitl.store.tables import CallRow
from tests.channels.slack.conftest import refund


@pytest.fixture
def unknown(office):
    """A workflow whose approved refund raised after taking effect, and the card about that."""
    workflow = office.ask(refund(8000, "flaky"))
    office.press(office.cards()[0], "Approve", "ana")
    return workflow.workflow_id, office.cards()[1]


def test_the_card_gives_the_params_the_key_and_what_is_known(office, unknown):
    _, card = unknown
    with office.database.transaction() as tx:
        key = tx.value(sa.select(CallRow.idempotency_key))
    assert list(card.buttons) == ["It happened", "It did not happen", "Run again"]
    for expected in ("Outcome unknown: refund, attempt 1", "cents: 8000", "The bank hung up", key):
        assert expected in card.shown
    assert "The call's outcome is unknown." in office.cards()[0].shown


def test_each_card_says_when_its_attempt_started_and_names_the_call(office, unknown):
    workflow_id, first = unknown
    office.press(first, "Run again", "ben", "Not on the statement")
    office.h.advance("2m")
    second = office.cards()[-1]

    one, two = (f"{each.at:%Y-%m-%d %H:%M:%S} UTC" for each in office.events("call.started"))
    assert f"*When it started*\nAttempt 1: {one}" in first.shown
    assert f"*When it started*\nAttempt 2: {two}\nAttempt 1: {one}" in second.shown
    assert office.h.workflow(workflow_id).calls[0].call_id in second.shown.splitlines()[-1]


def test_it_happened_needs_a_reason_and_then_settles_the_call(office, unknown):
    workflow_id, card = unknown

    office.submit(office.press(card, "It happened", "ben"), "It is on the statement")

    assert office.h.workflow(workflow_id).status == "COMPLETED"
    assert "ben@example.com said that it happened: It is on the statement" in card.shown
    assert card.buttons == {}
    assert "The call succeeded." in office.cards()[0].shown
    assert len(office.effects) == 1


def test_it_did_not_happen_says_that_it_waits_out_the_deadline(office, unknown):
    workflow_id, card = unknown

    office.press(card, "It did not happen", "ben", "Not on the statement")
    assert "That takes effect at" in card.shown
    assert card.buttons == {}
    office.h.advance("2m")

    assert office.h.workflow(workflow_id).calls[0].status == "FAILED"
    assert "That takes effect at" not in card.shown


@pytest.mark.parametrize("typed", ["It is on the statement", None])
def test_a_button_of_the_first_attempt_does_not_settle_the_second(office, unknown, typed):
    workflow_id, first = unknown
    office.press(first, "Run again", "ben", "Not on the statement")
    office.h.advance("2m")
    assert len(office.effects) == 2
    rerun, second = office.cards()[2:]
    assert "Attempt 1 left no result, and may have run." in rerun.shown
    assert "Outcome unknown: refund, attempt 2" in second.shown

    office.press(first.earlier[0], "It happened", "ana", typed)

    assert "for attempt 1" in office.told("ana")[0]
    assert office.h.workflow(workflow_id).status == "PAUSED_FOR_RESOLUTION"


def test_running_again_needs_the_quorum_again_and_cannot_be_edited(office):
    office.ask(refund(200_000, "flaky"))
    for reviewer in ("fay", "gus"):
        office.press(office.cards("C0FINANCE")[0], "Approve", reviewer)
    office.press(office.cards("C0FINANCE")[1], "Run again", "fay", "Not on the statement")
    office.h.advance("2m")

    rerun = office.cards("C0FINANCE")[2]

    assert list(rerun.buttons) == ["Approve", "Reject"]
    assert "1 of 2 from finance" in rerun.shown
    assert len(office.effects) == 1


def test_it_is_reminded_and_escalated_and_never_expires(office, unknown):
    _, card = unknown
    office.h.advance("30d")
    (reminder,) = office.slack.thread(card)
    assert f"<@{office.users.ben.id}>" in reminder.shown
    assert "Outcome unknown" in office.cards("C0MANAGERS")[0].shown
    assert "It happened" in card.buttons
