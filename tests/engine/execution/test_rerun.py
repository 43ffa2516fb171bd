"""Running a call again, and what comes from an attempt that is no longer the latest."""

import pytest

from hitl.audit import Actor
from hitl.engine.reviews.resolve import apply_answer
from hitl.records.workflows import by_review
from hitl.schemas.enums import Via
from hitl.schemas.requests import ResolutionRequest
from hitl.store.tables import ApprovalRow, ResolutionRow
from tests.engine.execution.support import refused, unknown
from tests.support.apps.bank import ANA, BEN, FAY, GUS, HUGE, LARGE, POLICY, SMALL, Mood, rule
from tests.support.stepped import DAY, HOUR, QUIET, SWEEP


def lost(rig, tool, cents, *approvers):
    """A call that has been given up on, and its frozen worker, which knows how it went."""
    flow = rig.start((tool, cents))
    if approvers:
        flow.approve(*approvers)
    frozen = rig.after_effect()
    rig.advance(QUIET)
    return flow, frozen


@pytest.mark.parametrize("call", [(SMALL,), (LARGE, BEN)])
def test_it_runs_again_under_the_same_key_only_after_the_deadline_plus_the_grace(rig, bank, call):
    flow = unknown(rig, *call, mood=Mood.RAISES_BEFORE)
    flow.resolve("RETRY")
    rig.advance(QUIET - 1)
    assert len(bank.requests) == 1
    rig.advance(1)
    assert (flow.status, flow.call.attempt, bank.paid) == ("COMPLETED", 2, [call[0]])
    assert bank.requests == [flow.call.idempotency_key] * 2


def test_a_gated_call_needs_its_whole_quorum_again_even_if_the_rule_has_gone(rig, bank):
    flow = unknown(rig, HUGE, ANA, FAY, GUS, mood=Mood.RAISES_BEFORE)
    rig.set_policy(POLICY.partition("[[rules]]")[0])
    flow.resolve("RETRY", FAY)
    rig.advance(QUIET)
    assert (flow.status, flow.approval.votes_needed) == ("PAUSED_FOR_APPROVAL", 2)
    with refused("already_voted"):
        flow.approve(FAY)
    flow.approve(GUS)
    rig.work()
    assert not bank.paid
    flow.approve(BEN)
    rig.work()
    assert (flow.status, bank.paid) == ("COMPLETED", [HUGE])


@pytest.mark.parametrize("code", ["REJECTED", "EXPIRED", "DENIED"])
def test_when_it_may_not_run_again_the_model_is_not_told_that_it_never_ran(rig, bank, code):
    flow = unknown(rig, HUGE, ANA, FAY, GUS)
    if code == "DENIED":
        rig.set_policy(POLICY + rule("pay", 'action = "deny"'))
    flow.resolve("RETRY")
    rig.advance(QUIET)
    if code == "REJECTED":
        flow.decide("REJECTED", FAY)
    rig.advance(4 * HOUR)
    assert (flow.status, flow.call.reason_code, bank.paid) == ("COMPLETED", code, [HUGE])
    assert "An earlier attempt left no result" in flow.results[0]["content"]


def test_a_second_attempt_that_was_not_executed_does_not_speak_for_the_first(rig, bank):
    flow = unknown(rig)
    bank.moods.append(Mood.REFUSES)
    flow.resolve("RETRY")
    rig.advance(QUIET)
    assert flow.call.status == "FAILED"
    assert "An earlier attempt left no result" in flow.results[0]["content"]


def test_the_params_of_an_attempted_call_cannot_be_edited(rig):
    flow = unknown(rig, HUGE, ANA, FAY, GUS)
    flow.resolve("RETRY")
    rig.advance(QUIET)
    with refused("already_attempted"):
        flow.decide("EDITED", FAY, params={"cents": 1})


def test_a_cancel_before_the_rerun_leaves_the_question_open(rig, bank):
    flow = unknown(rig)
    flow.resolve("RETRY")
    flow.cancel()
    rig.advance(QUIET, DAY)
    assert (flow.call.status, flow.call.resolution.outcome, bank.paid) == ("UNKNOWN", None, [SMALL])
    flow.resolve("SUCCEEDED")
    assert flow.call.status == "SUCCEEDED"


def test_answers_and_buttons_for_an_earlier_attempt_do_not_count(rig, bank):
    flow = unknown(rig)
    (first,) = rig.rows(ResolutionRow)
    bank.moods.append(Mood.RAISES_BEFORE)
    flow.resolve("RETRY")
    rig.advance(QUIET)
    with refused("stale_attempt"):
        flow.resolve("RETRY", attempt=1)
    click = ResolutionRequest.parse({"attempt": 1, "outcome": "RETRY", "reason": "again"})
    with refused("already_resolved"), rig.engine.lock(by_review(first.review_id)) as locked:
        apply_answer(locked, first.review_id, Actor(BEN, Via.SLACK), click)
    rig.advance(DAY)
    assert (flow.call.status, flow.call.attempt, len(bank.requests)) == ("UNKNOWN", 2, 2)


@pytest.mark.parametrize(("mood", "status"), [(Mood.WORKS, "SUCCEEDED"), (Mood.REFUSES, "FAILED")])
def test_a_late_result_settles_its_own_attempt_and_withdraws_the_question(rig, bank, mood, status):
    bank.moods.append(mood)
    flow, frozen = lost(rig, "pay", SMALL)
    frozen.finish()
    rig.work()
    assert (flow.status, flow.call.status) == ("COMPLETED", status)
    assert "reported late" in rig.rows(ResolutionRow)[0].overtaken_by
    assert (rig.alerts(), rig.jobs()) == ([], [])


def test_a_late_exception_adds_only_its_traceback(rig, bank):
    bank.moods.append(Mood.RAISES_AFTER)
    flow, frozen = lost(rig, "pay", SMALL)
    frozen.finish()
    assert (flow.call.status, len(rig.rows(ResolutionRow))) == ("UNKNOWN", 1)
    assert "ConnectionResetError" in flow.call.traceback


def test_a_late_result_stops_a_rerun_that_waits_for_its_quorum(rig, bank):
    flow, frozen = lost(rig, "pay", HUGE, ANA, FAY, GUS)
    flow.resolve("RETRY")
    frozen.finish()
    rig.work()
    assert (flow.status, flow.call.result, bank.paid) == ("COMPLETED", {"paid": HUGE}, [HUGE])
    assert {each.status for each in rig.rows(ApprovalRow)} == {"APPROVED", "CANCELLED"}


def test_a_late_result_stops_a_rerun_that_is_about_to_start(rig, bank):
    flow, frozen = lost(rig, "pay", SMALL)
    flow.resolve("RETRY")
    frozen.finish()
    rig.work()
    assert (flow.status, flow.call.attempt, bank.paid) == ("COMPLETED", 1, [SMALL])


def test_a_late_result_does_not_settle_a_later_attempt_but_alerts(rig, bank):
    flow, frozen = lost(rig, "pay", SMALL)
    flow.resolve("RETRY")
    second = rig.before_effect()
    frozen.finish()
    assert (flow.call.status, flow.call.attempt) == ("STARTED", 2)
    assert "Attempt 1" in rig.alerts()[0].detail
    second.kill()
    rig.advance(QUIET)
    assert flow.call.status == "UNKNOWN"


def test_a_late_result_that_contradicts_a_reviewer_alerts_and_rewrites_nothing(rig):
    flow, frozen = lost(rig, "pay", SMALL)
    flow.resolve("FAILED")
    frozen.finish()
    (alert,) = rig.alerts()
    assert flow.call.status == "FAILED"
    assert f"{flow.call.call_id} in workflow {flow.workflow_id} happened" in alert.detail
    assert flow.events("call.reported_late")[0].data["result"] == {"paid": SMALL}


def test_a_late_no_from_the_last_idempotent_attempt_leaves_the_question_open(rig, bank):
    flow = unknown(rig, tool="wire")
    bank.moods += [Mood.RAISES_BEFORE, Mood.REFUSES]
    rig.advance(SWEEP)
    rig.pass_time(SWEEP)
    rig.sweep()
    frozen = rig.after_effect()
    rig.advance(QUIET)
    frozen.finish()
    assert (flow.call.status, flow.call.attempt, bank.paid) == ("UNKNOWN", 3, [SMALL])
