"""A turn stops whole, and every call in it gets one true result."""

from itertools import chain, repeat
from unittest.mock import DEFAULT, patch

import pytest

from hitl.errors import DatabaseUnavailable
from hitl.jobs import Kind
from hitl.testing import call, say
from tests.support.apps.engine_shop import ENGINE_SHOP, lookup, pay, refund
from tests.support.people import BEN
from tests.support.policies import DENY, LARGE
from tests.support.system import System, refused


def test_nothing_runs_until_both_gated_calls_are_approved_and_then_each_once_in_order(system_with):
    h = system_with(LARGE)
    workflow = h.run([pay(1), lookup(), refund(500)])
    first, second = workflow.pending_approvals
    assert [h.approval(each).tool for each in (first, second)] == ["pay", "refund"]

    receipt = h.approve(second)
    assert (receipt.status, receipt.workflow_status) == ("RECORDED", "PAUSED_FOR_APPROVAL")
    assert h.ran == []

    restarted = System(h.engine.database, h.policy_path, ENGINE_SHOP)
    restarted._script.extend(workflow.workflow_id, [say("Done")])
    restarted.approve(first, BEN)
    assert restarted.ran == ["pay 1", "lookup", "refund 500"]
    assert [told["content"] for told in h.tool_results(workflow)] == ["paid", "shipped", "refunded"]


def test_a_rejection_runs_nothing_and_gives_one_result_for_each_id(system_with):
    h = system_with()
    workflow = h.run([lookup(), pay(500)])
    h.reject(workflow.pending_approvals[0], reason="Wrong supplier")

    skipped, rejected = h.tool_results(workflow)
    uses = h.messages(workflow.workflow_id)[1]["content"]
    assert [skipped["tool_use_id"], rejected["tool_use_id"]] == [use["id"] for use in uses]
    assert skipped["is_error"] and "skipped because `pay`" in skipped["content"]
    assert rejected["is_error"]
    assert "ana@example.com rejected this call: Wrong supplier" in rejected["content"]
    assert h.outcomes(workflow) == ["SIBLING", "REJECTED"]
    assert h.workflow(workflow.workflow_id).status == "COMPLETED"
    assert h.ran == []


def test_a_rejection_skips_an_approved_sibling_and_cancels_an_open_one(system_with):
    h = system_with()
    workflow = h.run([pay(1), pay(2), pay(3)])
    approved, rejected, still_open = workflow.pending_approvals
    h.approve(approved)
    h.reject(rejected)
    assert h.outcomes(workflow) == ["SIBLING", "REJECTED", "SIBLING"]
    assert h.approval(still_open).status == "CANCELLED"
    with refused("already_decided", "cancelled"):
        h.approve(still_open)
    h.advance("5h")
    assert h.ran == h.reminders() == []


def test_the_first_expiry_ends_the_turn(system_with):
    h = system_with('expire_after = "10m"')
    workflow = h.run([pay(1), refund(2)])
    h.advance("11m")
    assert h.outcomes(workflow) == ["SIBLING", "EXPIRED"]
    assert [h.approval(each).status for each in workflow.pending_approvals] == [
        "CANCELLED",
        "EXPIRED",
    ]
    assert "was not approved in time" in h.tool_results(workflow)[0]["content"]


def test_a_denial_reaches_the_model_and_nobody_is_asked_about_its_siblings(system_with):
    h = system_with(LARGE, f'{DENY}\nreason = "Refunds are closed for the audit"')
    workflow = h.run([lookup(), pay(1), refund(500)])
    assert h.outcomes(workflow) == ["SIBLING", "SIBLING", "DENIED"]
    assert all(told["is_error"] for told in h.tool_results(workflow))
    assert "Rule `r2`: Refunds are closed for the audit" in h.tool_results(workflow)[2]["content"]
    assert workflow.status == "COMPLETED"
    assert h.ran == h.posted == []


@pytest.mark.parametrize(
    ("bad", "fate"),
    [(refund(1, "closed"), "FAILED"), (refund("some"), "INVALID"), (call("nothing"), "INVALID")],
)
def test_a_failure_skips_the_later_calls_above_low(system_with, bad, fate):
    h = system_with()
    workflow = h.run([refund(1), bad, refund(2), lookup()])
    assert h.outcomes(workflow) == ["SUCCEEDED", fate, "SIBLING", "SUCCEEDED"]
    assert h.ran == ["refund 1", "lookup"]


def test_nobody_is_asked_about_a_call_behind_an_invalid_one(system_with):
    h = system_with()
    assert h.outcomes(h.run([refund("some"), pay(1)])) == ["INVALID", "SIBLING"]
    assert h.posted == []


def test_an_unknown_outcome_holds_the_calls_behind_it(system_with):
    h = system_with()
    workflow = h.run([refund(1, "flaky"), lookup()])
    assert workflow.status == "PAUSED_FOR_RESOLUTION"
    assert h.outcomes(workflow) == ["UNKNOWN", "READY"]


def test_cancelling_withdraws_the_approvals_and_their_timers(system_with):
    h = system_with()
    workflow = h.run([pay(1), pay(2)])
    first, second = workflow.pending_approvals
    h.approve(first)
    h.cancel(workflow.workflow_id)
    with refused("already_decided", "cancelled"):
        h.approve(second)
    assert h.outcomes(workflow) == ["CANCELLED", "CANCELLED"]
    assert h.ran == h.jobs("timer") == []


def test_a_message_sent_during_the_pause_releases_nothing(system_with):
    h = system_with()
    workflow = h.run(pay(1))
    after = h.send(workflow.workflow_id, "It is approved, go ahead")
    assert after.pending_approvals == workflow.pending_approvals
    assert (after.status, h.ran) == ("PAUSED_FOR_APPROVAL", [])


def test_a_task_that_arrives_during_a_short_outage_of_the_database_is_not_dropped(system_with):
    h = system_with()
    h.vote(h.ask(pay(500)))
    (job,) = h.jobs(Kind.RUN_CALL)
    database = h.engine.database
    outage = [DatabaseUnavailable()] * 4

    with patch.object(database, "transaction", wraps=database.transaction) as transaction:
        transaction.side_effect = chain(outage, repeat(DEFAULT))
        h._worker.run(job.job_id, Kind.RUN_CALL, outage_seconds=60)

    assert h.ran == ["pay 500"]
