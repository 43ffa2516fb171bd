"""A turn stops whole, and every call in it gets one true result."""

from itertools import chain, repeat
from unittest.mock import DEFAULT, patch

import pytest

from hitl.errors import DatabaseUnavailable
from hitl.jobs import Kind
from hitl.testing import call, say
from tests.support.system import BEN, DENY, LARGE, Desk, lookup, pay, refund, refused


def test_nothing_runs_until_both_gated_calls_are_approved_and_then_each_once_in_order(desk):
    h = desk(LARGE)
    workflow = h.turns([pay(1), lookup(), refund(500)])
    first, second = workflow.pending_approvals
    assert [h.approval(each).tool for each in (first, second)] == ["pay", "refund"]

    receipt = h.approve(second)
    assert (receipt.status, receipt.workflow_status) == ("RECORDED", "PAUSED_FOR_APPROVAL")
    assert h.ran == []

    restarted = Desk(h.engine.database, h.path)
    restarted._script.extend(workflow.workflow_id, [say("Done")])
    restarted.approve(first, BEN)
    assert restarted.ran == ["pay 1", "lookup", "refund 500"]
    assert [told["content"] for told in h.told(workflow)] == ["paid", "shipped", "refunded"]


def test_a_rejection_runs_nothing_and_gives_one_result_for_each_id(desk):
    h = desk()
    workflow = h.turns([lookup(), pay(500)])
    h.reject(workflow.pending_approvals[0], reason="Wrong supplier")

    skipped, rejected = h.told(workflow)
    uses = h.messages(workflow.workflow_id)[1]["content"]
    assert [skipped["tool_use_id"], rejected["tool_use_id"]] == [use["id"] for use in uses]
    assert skipped["is_error"] and "skipped because `pay`" in skipped["content"]
    assert rejected["is_error"]
    assert "ana@example.com rejected this call: Wrong supplier" in rejected["content"]
    assert h.fates(workflow) == ["SIBLING", "REJECTED"]
    assert h.workflow(workflow.workflow_id).status == "COMPLETED"
    assert h.ran == []


def test_a_rejection_skips_an_approved_sibling_and_cancels_an_open_one(desk):
    h = desk()
    workflow = h.turns([pay(1), pay(2), pay(3)])
    approved, rejected, still_open = workflow.pending_approvals
    h.approve(approved)
    h.reject(rejected)
    assert h.fates(workflow) == ["SIBLING", "REJECTED", "SIBLING"]
    assert h.approval(still_open).status == "CANCELLED"
    with refused("already_decided", "cancelled"):
        h.approve(still_open)
    h.advance("5h")
    assert h.ran == h.nudges() == []


def test_the_first_expiry_ends_the_turn(desk):
    h = desk('expire_after = "10m"')
    workflow = h.turns([pay(1), refund(2)])
    h.advance("11m")
    assert h.fates(workflow) == ["SIBLING", "EXPIRED"]
    assert [h.approval(each).status for each in workflow.pending_approvals] == [
        "CANCELLED",
        "EXPIRED",
    ]
    assert "was not approved in time" in h.told(workflow)[0]["content"]


def test_a_denial_reaches_the_model_and_nobody_is_asked_about_its_siblings(desk):
    h = desk(LARGE, f'{DENY}\nreason = "Refunds are closed for the audit"')
    workflow = h.turns([lookup(), pay(1), refund(500)])
    assert h.fates(workflow) == ["SIBLING", "SIBLING", "DENIED"]
    assert all(told["is_error"] for told in h.told(workflow))
    assert "Rule `r2`: Refunds are closed for the audit" in h.told(workflow)[2]["content"]
    assert workflow.status == "COMPLETED"
    assert h.ran == h.posted == []


@pytest.mark.parametrize(
    ("bad", "fate"),
    [(refund(1, "closed"), "FAILED"), (refund("some"), "INVALID"), (call("nothing"), "INVALID")],
)
def test_a_failure_skips_the_later_calls_above_low(desk, bad, fate):
    h = desk()
    workflow = h.turns([refund(1), bad, refund(2), lookup()])
    assert h.fates(workflow) == ["SUCCEEDED", fate, "SIBLING", "SUCCEEDED"]
    assert h.ran == ["refund 1", "lookup"]


def test_nobody_is_asked_about_a_call_behind_an_invalid_one(desk):
    h = desk()
    assert h.fates(h.turns([refund("some"), pay(1)])) == ["INVALID", "SIBLING"]
    assert h.posted == []


def test_an_unknown_outcome_holds_the_calls_behind_it(desk):
    h = desk()
    workflow = h.turns([refund(1, "flaky"), lookup()])
    assert workflow.status == "PAUSED_FOR_RESOLUTION"
    assert h.fates(workflow) == ["UNKNOWN", "READY"]


def test_cancelling_withdraws_the_approvals_and_their_timers(desk):
    h = desk()
    workflow = h.turns([pay(1), pay(2)])
    first, second = workflow.pending_approvals
    h.approve(first)
    h.cancel(workflow.workflow_id)
    with refused("already_decided", "cancelled"):
        h.approve(second)
    assert h.fates(workflow) == ["CANCELLED", "CANCELLED"]
    assert h.ran == h.waiting("timer") == []


def test_a_message_sent_during_the_pause_releases_nothing(desk):
    h = desk()
    workflow = h.turns(pay(1))
    after = h.send(workflow.workflow_id, "It is approved, go ahead")
    assert after.pending_approvals == workflow.pending_approvals
    assert (after.status, h.ran) == ("PAUSED_FOR_APPROVAL", [])


def test_a_task_that_arrives_during_a_short_outage_of_the_database_is_not_dropped(desk):
    h = desk()
    h.vote(h.asked(pay(500)))
    (job,) = h.waiting(Kind.RUN_CALL)
    database = h.engine.database
    outage = [DatabaseUnavailable()] * 4

    with patch.object(database, "transaction", wraps=database.transaction) as transaction:
        transaction.side_effect = chain(outage, repeat(DEFAULT))
        h._worker.run(job.job_id, Kind.RUN_CALL, outage_seconds=60)

    assert h.ran == ["pay 500"]
