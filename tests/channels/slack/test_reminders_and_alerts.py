import sqlalchemy as sa

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.store.tables import JobRow
from hitl.testing.harness import Harness
from tests.channels.slack.conftest import refund
from tests.support.apps import slack_shop


def mentioned(office, message):
    return [name for name, user in vars(office.users).items() if f"<@{user.id}>" in message.text]


def test_one_reminder_in_the_thread_mentions_those_who_have_not_voted(office):
    office.ask(refund(200_000), requested_by="hal@example.com")
    (card,) = office.cards("C0FINANCE")
    office.press(card, "Approve", "fay")

    office.h.advance("14m")
    assert office.slack.thread(card) == []
    office.h.advance("3h")

    (reminder,) = office.slack.thread(card)
    assert mentioned(office, reminder) == ["gus"]


def test_a_reviewer_who_is_not_in_slack_is_named_by_address(office):
    office.users.ben.email = None
    office.ask()
    office.h.advance("16m")
    (reminder,) = office.slack.thread(office.cards()[0])
    assert f"<@{office.users.ana.id}> ben@example.com" in reminder.shown


def test_a_throttled_reminder_comes_once(office):
    office.ask()
    office.slack.fail("chat.postMessage", 429, retry_after=30)
    office.h.advance("20m")
    assert len(office.slack.thread(office.cards()[0])) == 1


def test_an_escalation_tells_its_group_in_its_channel_and_follows_the_decision(office):
    office.ask()
    office.h.advance("2h")

    (escalation,) = office.slack.messages("C0MANAGERS")
    assert mentioned(office, escalation) == ["mia"]
    assert "cents: 8000" in escalation.shown
    assert escalation.buttons == {}
    office.press(office.cards()[0], "Approve", "ana")
    assert "Approved by ana@example.com" in escalation.shown


def test_an_escalation_group_that_may_decide_gets_the_buttons(open_office):
    office = open_office(
        slack_shop.POLICY.replace("[defaults]", "[defaults]\nescalation_decides = true")
    )
    office.ask()
    office.h.advance("61m")
    office.press(office.cards("C0MANAGERS")[0], "Approve", "mia")
    assert office.effects == [("A-100", 8000)]
    assert office.cards()[0].buttons == {}


def test_an_escalation_group_with_no_channel_is_called_to_the_thread(open_office):
    office = open_office(slack_shop.POLICY.replace('slack_channel = "C0MANAGERS"', ""))
    office.ask()
    office.h.advance("2h")
    _, escalation = office.slack.thread(office.cards()[0])
    assert mentioned(office, escalation) == ["mia"]


def test_a_backlog_of_reminders_is_one_digest_a_tenant_and_goes_after_new_cards(open_office):
    office = open_office(acme=slack_shop.POLICY)
    waiting = office.ask([refund(500 + n) for n in range(22)]).pending_approvals
    waiting += office.ask(tenant="acme").pending_approvals
    office.h.advance("1m")
    cards = office.cards()
    office.slack.fail("chat.postMessage", 429, retry_after=30)
    office.ask([refund(1111), refund(2222)])
    with office.database.transaction() as tx:
        for approval_id in waiting:
            jobs.enqueue(tx, jobs.Kind.REMINDER, approval_id)

    office.h.advance("2m")

    posted = office.slack.messages("C0SUPPORT")[23:]
    new_cards = posted[:2]
    digest, their_reminder = sorted(posted[2:], key=lambda message: bool(message.thread_ts))
    assert ["Approve" in each.buttons for each in new_cards] == [True, True]
    assert "22 requests are still waiting" in digest.text
    assert mentioned(office, digest) == ["ana", "ben"]
    assert f"archives/C0SUPPORT/p{cards[0].ts.replace('.', '')}|" in digest.shown
    assert "And 2 more" in digest.shown
    (their_card,) = [each for each in cards if "tenant acme" in each.shown]
    assert their_reminder.thread_ts == their_card.ts


def test_failed_workflows_are_told_to_the_default_group_collapsed_by_cause(office):
    def refusing(*request, **options):
        raise RuntimeError("<!channel> No model today")

    failing = Harness(office.engine, model=refusing, channel=office.channel)
    for _ in range(3):
        failing.start("clerk", "Hello")
    failing.advance("1h")

    first, rest = office.cards()
    assert "No model today" in first.shown
    assert "2 times" in rest.shown


def test_an_alert_whose_job_gave_up_is_told_when_it_happens_again(office):
    def alert():
        with office.database.transaction() as tx:
            raise_alert(tx, "default", "Trouble", "Details")

    office.slack.fail("chat.postMessage", 503)
    alert()
    office.h.advance("0s")
    with office.database.transaction() as tx:
        tx.execute(sa.update(JobRow).values(failed_at=tx.now))

    alert()
    office.work()

    assert "2 times" in office.cards()[0].shown
