import sqlalchemy as sa

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.channels.floods import rules
from hitl.store.tables import JobRow
from hitl.testing.harness import Harness
from tests.support.apps import slack_shop
from tests.support.apps.slack_shop import refund


def mentioned(system, message):
    return [name for name, user in vars(system.users).items() if f"<@{user.id}>" in message.text]


def test_one_reminder_in_the_thread_mentions_those_who_have_not_voted(system):
    system.run(refund(200_000), requested_by="hal@example.com")
    (card,) = system.cards("C0FINANCE")
    system.press(card, "Approve", "fay")

    system.advance("14m")
    assert system.slack.thread(card) == []
    system.advance("3h")

    (reminder,) = system.slack.thread(card)
    assert mentioned(system, reminder) == ["gus"]


def test_a_reviewer_who_is_not_in_slack_is_named_by_address(system):
    system.users.ben.email = None
    system.ask()
    system.advance("16m")
    (reminder,) = system.slack.thread(system.cards()[0])
    assert f"<@{system.users.ana.id}> ben@example.com" in reminder.shown


def test_a_throttled_reminder_comes_once(system):
    system.ask()
    system.slack.fail("chat.postMessage", 429, retry_after=30)
    system.advance("20m")
    assert len(system.slack.thread(system.cards()[0])) == 1


def test_an_escalation_tells_its_group_in_its_channel_and_follows_the_decision(system):
    system.ask()
    system.advance("2h")

    (escalation,) = system.slack.messages("C0MANAGERS")
    assert mentioned(system, escalation) == ["mia"]
    assert "cents: 8000" in escalation.shown
    assert escalation.buttons == {}
    system.press(system.cards()[0], "Approve", "ana")
    assert "Approved by ana@example.com" in escalation.shown


def test_an_escalation_group_that_may_decide_gets_the_buttons(open_slack_system):
    system = open_slack_system(
        slack_shop.POLICY.replace("[defaults]", "[defaults]\nescalation_decides = true")
    )
    system.ask()
    system.advance("61m")
    system.press(system.cards("C0MANAGERS")[0], "Approve", "mia")
    assert system.ran == [("A-100", 8000)]
    assert system.cards()[0].buttons == {}


def test_an_escalation_group_with_no_channel_is_called_to_the_thread(open_slack_system):
    system = open_slack_system(slack_shop.POLICY.replace('slack_channel = "C0MANAGERS"', ""))
    system.ask()
    system.advance("2h")
    _, escalation = system.slack.thread(system.cards()[0])
    assert mentioned(system, escalation) == ["mia"]


def test_a_backlog_of_reminders_is_one_digest_a_tenant_and_goes_after_new_cards(
    open_slack_system, monkeypatch
):
    for limit in ("SIMILAR_CARDS", "MAX_CARDS", "MAX_POSTS"):  # Every request needs its own card.
        monkeypatch.setattr(rules, limit, 100)
    system = open_slack_system(acme=slack_shop.POLICY)
    waiting = system.run([refund(500 + n) for n in range(22)]).pending_approvals
    waiting += system.for_tenant("acme").run(refund(8000)).pending_approvals
    system.advance("1m")
    cards = system.cards()
    system.slack.fail("chat.postMessage", 429, retry_after=30)
    system.run([refund(1111), refund(2222)])
    with system.database.transaction() as tx:
        for approval_id in waiting:
            jobs.enqueue(tx, jobs.Kind.REMINDER, approval_id)

    system.advance("2m")

    posted = system.slack.messages("C0SUPPORT")[23:]
    new_cards = posted[:2]
    digest, their_reminder = sorted(posted[2:], key=lambda message: bool(message.thread_ts))
    assert ["Approve" in each.buttons for each in new_cards] == [True, True]
    assert "22 requests are still waiting" in digest.text
    assert mentioned(system, digest) == ["ana", "ben"]
    assert f"archives/C0SUPPORT/p{cards[0].ts.replace('.', '')}|" in digest.shown
    assert "And 2 more" in digest.shown
    (their_card,) = [each for each in cards if "tenant acme" in each.shown]
    assert their_reminder.thread_ts == their_card.ts


def test_failed_workflows_are_told_to_the_default_group_collapsed_by_cause(system):
    def refusing(*request, **options):
        raise RuntimeError("<!channel> No model today")

    failing = Harness(system.engine, model=refusing, channel=system.channel)
    for _ in range(3):
        failing.start("clerk", "Hello")
    failing.advance("1h")

    first, rest = system.cards()
    assert "No model today" in first.shown
    assert "2 times" in rest.shown


def test_an_alert_whose_job_gave_up_is_told_when_it_happens_again(system):
    def alert():
        with system.database.transaction() as tx:
            raise_alert(tx, "default", "Trouble", "Details")

    system.slack.fail("chat.postMessage", 503)
    alert()
    system.advance("0s")
    with system.database.transaction() as tx:
        tx.execute(sa.update(JobRow).values(failed_at=tx.now))

    alert()
    system.work()

    assert "2 times" in system.cards()[0].shown
