from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from hitl import jobs
from hitl.channels.fallback import finish_without_posting
from hitl.channels.registry import ChannelDispatcher
from hitl.store.tables import JobRow
from hitl.testing import say
from tests.channels.slack.conftest import refund, settings_for
from tests.support.apps import slack_shop


def delivery_error(office, workflow):
    return office.h.approval(workflow.pending_approvals[0]).delivery_error


def test_posts_to_one_channel_are_a_second_apart_and_hold_up_no_other_channel(office):
    turn = [refund(500), refund(600), refund(700), refund(200_000)]
    began = office.h.start("clerk", "Refund", replies=[turn, say("Done")]).created_at
    assert len(office.cards("C0FINANCE")) == 1

    while len(office.cards()) < 3:
        with office.database.transaction() as tx:
            assert len(office.cards()) <= (tx.now - began).total_seconds() + 1
        office.h.advance(timedelta(seconds=0.25))

    with office.database.transaction() as tx:
        assert tx.now - began >= timedelta(seconds=2)


def test_after_a_429_the_whole_channel_waits_and_each_card_arrives_once(office):
    office.slack.fail("chat.postMessage", 429, retry_after=120)
    workflows = office.ask(), office.ask()
    office.h.advance("1m")
    assert len(office.slack.calls_to("chat.postMessage")) == 1

    office.h.advance("70s")

    assert len(office.cards()) == 2
    assert "did not confirm" not in office.cards()[0].shown
    assert delivery_error(office, workflows[0]) is None


def test_a_throttled_update_waits_and_does_not_hold_up_the_call(office):
    office.ask()
    (card,) = office.cards()
    office.slack.fail("chat.update", 429, retry_after=120)

    office.press(card, "Approve", "ana")
    assert (len(office.effects), len(office.slack.calls_to("chat.update"))) == (1, 1)

    office.h.advance("130s")
    assert "The call succeeded." in card.shown


def test_a_request_decided_before_its_turn_is_never_posted(office):
    office.slack.fail("chat.postMessage", 429, retry_after=120)
    office.h.cancel(office.ask().workflow_id)
    office.h.advance("5m")
    assert office.cards() == []


def test_after_a_lost_reply_either_card_decides_once_and_pressing_the_twin_mends_it(office):
    office.slack.drop_reply("chat.postMessage")
    office.ask()
    lost, repeat = office.cards()
    assert "If you see two, this one is up to date." in repeat.shown

    office.press(repeat, "Approve", "ana")
    office.press(lost, "Reject", "ben")

    assert "already approved by ana@example.com" in office.told("ben")[0]
    assert lost.buttons == repeat.buttons == {}
    assert "The call succeeded." in lost.shown
    assert len(office.effects) == 1


def test_a_twin_that_has_come_to_differ_approves_nothing_until_it_agrees_again(office):
    office.slack.drop_reply("chat.postMessage")
    office.ask(refund(200_000))
    lost, repeat = office.cards("C0FINANCE")
    office.press(repeat, "Approve", "fay")
    assert "0 of 2" in lost.shown

    office.press(lost, "Approve", "gus")

    assert "out of date" in office.told("gus")[0]
    assert office.effects == []
    assert ["1 of 2" in each.shown for each in (lost, repeat)] == [True, True]
    office.press(lost, "Approve", "gus")
    assert len(office.effects) == 1


def test_a_decision_on_the_card_whose_reply_was_lost_updates_both(office):
    office.slack.drop_reply("chat.postMessage")
    office.ask()
    office.press(office.cards()[0], "Approve", "ana")
    assert ["The call succeeded." in each.shown for each in office.cards()] == [True, True]


def test_an_app_that_may_read_the_channel_finds_its_lost_post_and_makes_no_twin(office):
    office.slack.scopes.append("channels:history")
    office.ask(refund(500))
    office.slack.drop_reply("chat.postMessage")
    workflow = office.ask(refund(600))

    office.h.decide(workflow.pending_approvals[0], "APPROVED", approver="ana@example.com")

    other, found = office.cards()
    assert "Approve" in other.buttons
    assert "The call succeeded." in found.shown


def test_a_deleted_card_is_posted_again_when_it_next_changes(office):
    workflow = office.ask(refund(200_000))
    office.slack.posted.clear()
    office.h.decide(workflow.pending_approvals[0], "APPROVED", approver="fay@example.com")
    office.work()
    assert "1 of 2 from finance" in office.cards("C0FINANCE")[0].shown


def test_a_channel_given_by_name_gets_one_card_that_is_kept_up_to_date(open_office):
    office = open_office(slack_shop.POLICY.replace("C0SUPPORT", "#c0support"))
    office.ask()
    office.press(office.cards()[0], "Approve", "ana")
    assert ["The call succeeded." in each.shown for each in office.cards()] == [True]


def test_a_card_that_is_refused_says_why_and_arrives_once_the_app_is_invited(office):
    office.slack.channels["C0FINANCE"].member = False
    workflow = office.ask(refund(200_000))
    assert "C0FINANCE. Slack answered `not_in_channel`. Invite" in delivery_error(office, workflow)
    office.h.advance("1m")
    assert [each.text for each in office.cards()] == ["Cards cannot be delivered to C0FINANCE"]

    office.slack.channels["C0FINANCE"].member = True
    office.h.advance("5m")

    assert len(office.cards("C0FINANCE")) == 1
    assert delivery_error(office, workflow) is None


def test_with_a_revoked_token_the_timers_still_run_and_no_job_is_left(open_office):
    timers = 'remind_after = "1m"\nescalate_after = "2m"\nexpire_after = "3m"'
    office = open_office(slack_shop.POLICY.replace("[defaults]", f"[defaults]\n{timers}"))
    office.slack.token_revoked = True
    workflow = office.ask()
    assert "token_revoked" in delivery_error(office, workflow)

    office.h.advance("1h")

    assert office.h.approval(workflow.pending_approvals[0]).status == "EXPIRED"
    assert "token_revoked" in delivery_error(office, workflow)
    assert len(office.events("approval.escalated")) == 1
    with office.database.transaction() as tx:
        assert tx.all(sa.select(JobRow)) == []


def test_a_group_with_no_channel_is_noted_and_gets_its_card_once_it_has_one(open_office):
    office = open_office(slack_shop.POLICY.replace('slack_channel = "C0SUPPORT"', ""))
    workflow = office.ask()
    assert "support has no `slack_channel`" in delivery_error(office, workflow)

    (office.policy_path / "default.toml").write_text(slack_shop.POLICY)
    office.engine.policies.refresh()
    office.h.advance("16m")

    assert (len(office.cards()), delivery_error(office, workflow)) == (1, None)


@pytest.fixture
def claim_card(office):
    """Pauses a workflow, and claims its card's job as a worker would."""

    def claim(cents):
        skip = partial(finish_without_posting, office.database)
        with patch("hitl.channels.slack.channel.SlackChannel.handle", staticmethod(skip)):
            (approval_id,) = office.ask(refund(cents)).pending_approvals
        with office.database.transaction() as tx:
            jobs.enqueue(tx, jobs.Kind.CARD, approval_id)
            return jobs.claim(tx, tx.to_publish[0][0], timedelta(minutes=10))

    return claim


def test_a_hanging_slack_takes_only_half_of_the_slots(office, claim_card):
    channel = ChannelDispatcher(office.engine, settings_for(office.slack), slots=2)
    first, second = claim_card(500), claim_card(200_000)
    hold = office.slack.hold("chat.postMessage")

    with ThreadPoolExecutor() as threads:
        stuck = threads.submit(channel, first)
        hold.wait_for_request()
        channel(second)
        assert office.slack.posted == []
        hold.release()
        stuck.result()

    office.h.advance("10s")
    assert len(office.slack.posted) == 2


def test_a_post_that_lands_after_its_lease_was_lost_is_still_kept_up_to_date(office, claim_card):
    job = claim_card(500)
    hold = office.slack.hold("chat.postMessage")

    with ThreadPoolExecutor() as threads:
        late = threads.submit(office.channel, job)
        hold.wait_for_request()
        office.h.advance("11m")
        office.h.decide(job.key, "REJECTED", approver="ana@example.com", reason="No")
        hold.release()
        with pytest.raises(jobs.LeaseLost):
            late.result()

    office.work()
    assert ["Rejected by" in each.shown for each in office.cards()] == [True, True]
