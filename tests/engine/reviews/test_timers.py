"""Reminders, escalation and expiry fire once, and clicks count as of their receipt."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sqlalchemy as sa

from hitl.jobs import Kind
from hitl.store.tables import WorkflowRow
from tests.support.system import ANA, BEN, CAT, ZED, pay, policy, refund, refused, together
from tests.support.waiting import wait_until

ESCALATES = 'escalate_to = "managers"'
STAGES = ("approval.reminded", "approval.escalated", "approval.expired")


def fired(h):
    return [each.event.removeprefix("approval.") for each in h.audit() if each.event in STAGES]


def test_it_reminds_at_15_minutes_escalates_at_an_hour_and_expires_at_four(desk):
    h = desk(defaults=ESCALATES)
    asked = h.approval(h.asked(pay(1)))
    h.advance("2d")
    minutes = [(h.events(e)[0].at - asked.created_at).total_seconds() // 60 for e in STAGES]
    assert minutes == [15, 60, 240]
    assert fired(h) == ["reminded", "escalated", "expired"]
    assert h.nudges() == ["reminder", "escalation"]
    assert h.events("approval.escalated")[0].data["groups"] == ["managers"]


def test_the_earliest_timers_of_the_matching_rules_win(desk):
    h = desk('remind_after = "2m"\nexpire_after = "9h"', 'expire_after = "30m"')
    h.asked(refund(1))
    h.advance("3m")
    assert fired(h) == ["reminded"]
    h.advance("28m")
    assert fired(h) == ["reminded", "expired"]


def test_a_decided_approval_fires_nothing(desk):
    h = desk(defaults=ESCALATES)
    h.approve(h.asked(pay(1)))
    h.reject(h.asked(pay(2)))
    h.advance("5h")
    assert fired(h) == h.nudges() == []


def test_each_stage_fires_once_when_its_task_arrives_many_times_at_once_and_again_later(desk):
    h = desk(defaults=ESCALATES)
    h.asked(pay(1))
    seen = []
    for wait in ("16m", "45m", "3h"):
        h.outage(wait)
        seen += h.waiting(Kind.TIMER)
        assert not any(together(*(partial(h.work, job) for job in seen * 3)))
        h.catch_up()
    assert fired(h) == ["reminded", "escalated", "expired"]
    assert h.nudges() == ["reminder", "escalation"]


def test_a_timer_that_waits_for_its_workflows_lock_does_not_stop_another(desk):
    h = desk()
    locked, free = h.asked(pay(1)), h.asked(pay(2))
    h.outage("5h")
    timers = {job.key: job for job in h.waiting(Kind.TIMER)}
    theirs = WorkflowRow.workflow_id == h.approval(locked).workflow_id
    blocked = sa.text(
        "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    )

    with ThreadPoolExecutor() as threads, h.engine.database.transaction() as tx:
        tx.one(sa.select(WorkflowRow).where(theirs).with_for_update())
        stuck = threads.submit(h.work, timers[locked])
        wait_until(lambda: tx.execute(blocked).scalar_one())
        h.work(timers[free])
        assert (h.approval(free).status, stuck.done()) == ("EXPIRED", False)

    assert h.approval(locked).status == "EXPIRED"


@pytest.mark.parametrize(
    ("defaults", "outage", "expected"),
    [
        (ESCALATES, "2h", ["escalated", "expired"]),
        (ESCALATES, "5h", ["expired"]),
        ("", "2h", ["reminded", "expired"]),
    ],
)
def test_after_an_outage_only_the_last_stage_that_is_due_fires(desk, defaults, outage, expected):
    h = desk(defaults=defaults)
    h.asked(pay(1))
    h.outage(outage)
    h.advance("5h")
    assert fired(h) == expected
    assert len(h.nudges()) == len(expected) - 1


@pytest.mark.parametrize(("wait", "posted"), [("1h", ["escalation"]), ("4h", [])])
def test_a_reminder_that_was_not_delivered_in_time_is_dropped(desk, wait, posted):
    h = desk(defaults=ESCALATES)
    h.asked(pay(1))
    for pause in ("16m", wait):
        h.outage(pause)
        h.work(*h.waiting(Kind.TIMER))
    h.catch_up()
    assert h.nudges() == posted


@pytest.mark.parametrize("swept", [True, False])
def test_a_click_after_the_expiry_changes_nothing_and_is_answered(desk, swept):
    h = desk()
    asked = h.asked(pay(1))
    (h.advance if swept else h.outage)("241m")
    with refused("expired"):
        h.vote(asked, BEN)
    click = h.click(asked)
    h.catch_up()

    assert "expired" in h.refusal(click)
    assert (h.approval(asked).status, h.approval(asked).decisions, h.ran) == ("EXPIRED", [], [])
    (told,) = h.told(h.of(asked))
    assert told["is_error"] and "expired" in told["content"] and "reject" not in told["content"]
    assert (fired(h).count("expired"), h.events("approval.rejected")) == (1, [])


@pytest.mark.parametrize(
    ("click", "ran"),
    [({}, "pay 1"), ({"decision": "EDITED", "params": {"cents": 2}}, "pay 2")],
    ids=["approve", "edit"],
)
def test_a_click_received_in_time_counts_though_no_worker_saw_it_until_later(desk, click, ran):
    h = desk()
    asked = h.asked(pay(1))
    h.click(asked, **click)
    h.outage("5h")
    h.work(*h.waiting(Kind.TIMER))
    assert h.approval(asked).status == "PENDING"
    h.catch_up()
    assert (h.ran, fired(h)) == ([ran], [])


def test_an_expiry_waits_for_a_click_only_so_long(desk):
    h = desk()
    asked = h.asked(pay(1))
    h.click(asked)
    for pause in ("5h", "6m"):
        h.outage(pause)
        h.work(*h.waiting(Kind.TIMER))
    h.catch_up()
    assert (h.approval(asked).status, h.ran) == ("EXPIRED", [])


@pytest.mark.parametrize(("by", "ran"), [(BEN, []), (ZED, ["pay 1"])], ids=["reviewer", "outsider"])
def test_a_final_approval_waits_for_an_earlier_click_that_may_reject(desk, by, ran):
    h = desk()
    asked = h.asked(pay(1))
    h.click(asked, by, "REJECTED")
    assert h.vote(asked, ANA).status == "RECORDED"
    h.catch_up()
    assert (h.of(asked).status, h.ran) == ("COMPLETED", ran)


def test_votes_that_only_add_up_after_the_expiry_do_not_approve(desk):
    h = desk("quorum = 2")
    asked = h.asked(refund(1))
    h.approve(asked, ANA)
    h.change_policy(policy("quorum = 2", support=[BEN, CAT]))
    h.approve(asked, BEN)
    h.outage("5h")
    h.change_policy(policy("quorum = 2"))
    h.catch_up()
    assert (h.approval(asked).status, h.ran) == ("EXPIRED", [])


def test_a_vote_and_a_timer_at_once_leave_one_outcome_and_no_timer(desk):
    h = desk(defaults=ESCALATES)
    asked = [h.asked(pay(cents)) for cents in range(3)]
    h.outage("61m")
    timers = [partial(h.work, job) for job in h.waiting(Kind.TIMER)]
    together(*timers, *(partial(h.vote, each) for each in asked))
    h.catch_up()
    assert sorted(h.ran) == ["pay 0", "pay 1", "pay 2"]
    assert h.waiting(Kind.TIMER) == []
