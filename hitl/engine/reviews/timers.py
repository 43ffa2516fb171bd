"""Reminds, escalates and expires. After an outage only the last stage that is due fires."""

from typing import Any

from hitl import jobs
from hitl.audit import Event
from hitl.engine import transitions
from hitl.engine.admission import ask, previews
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.reviews import votes
from hitl.engine.reviews.resolve import take_effect
from hitl.engine.settle import settle
from hitl.engine.transitions import skip
from hitl.records import calls, decisions, reviews
from hitl.records.workflows import by_review
from hitl.schemas.enums import ApprovalStatus, ReasonCode
from hitl.store.tables import ApprovalRow, JobRow, ResolutionRow


def fire(engine: Engine, job: JobRow) -> None:
    with engine.lock(by_review(job.key)) as locked:
        jobs.check(locked.tx, job)
        jobs.drop(locked.tx, job.key, jobs.Kind.TIMER)
        if reviews.is_approval(job.key):
            advance_approval(locked, job.key)
        else:
            _tend_resolution(locked, reviews.get(locked.tx, ResolutionRow, job.key))


def advance_approval(locked: WorkflowTx, approval_id: str) -> None:
    """Does what is due, or has been waiting for clicks, and sets the timer for the rest."""
    tx = locked.tx
    approval = reviews.get(tx, ApprovalRow, approval_id)
    if approval.status is not ApprovalStatus.PENDING:
        return
    if approval.preview_by and approval.preview_by <= tx.now:
        approval = previews.store_preview(locked, approval, previews.TOO_LATE)
    # Past the expiry, only a quorum that was met in time, and waited for clicks, still counts.
    if tx.now < approval.expires_at or approval.clicks_awaited_since:
        approval = votes.approve_if_quorum_met(
            locked, approval, decisions.of_approvals(tx, [approval_id])
        )
    if approval.status is not ApprovalStatus.PENDING:
        settle(locked)
    elif tx.now < approval.expires_at:
        nudged = _nudge(locked, ApprovalRow, approval, votes.escalation_of(approval))
        ask.set_approval_timer(locked, nudged)
        if nudged.escalated and not approval.escalated:
            # A stand-in may have voted already, for another group, and cannot vote again.
            advance_approval(locked, approval_id)
    elif not votes.awaits_clicks(locked, approval, before=approval.expires_at):
        transitions.close_approval(locked, approval, ApprovalStatus.EXPIRED)
        reason = (
            f"The request for approval expired at {approval.expires_at:%Y-%m-%d %H:%M} UTC, "
            "before reviewers had decided."
        )
        skip(locked, calls.get(tx, approval.call_id), ReasonCode.EXPIRED, reason)
        settle(locked)


def _tend_resolution(locked: WorkflowTx, resolution: ResolutionRow) -> None:
    if resolution.takes_effect_at and resolution.takes_effect_at <= locked.tx.now:
        take_effect(locked, resolution)
        return
    resolution = _nudge(locked, ResolutionRow, resolution, {"escalated": True})
    transitions.set_timer(
        locked,
        resolution.review_id,
        resolution.remind_at,
        resolution.escalate_at,
        resolution.takes_effect_at,
    )


def _nudge(
    locked: WorkflowTx, table: type[reviews.R], review: reviews.R, escalation: dict[str, Any]
) -> reviews.R:
    tx = locked.tx
    subject = "approval" if table is ApprovalRow else "resolution"
    if review.escalate_at and review.escalate_at <= tx.now:
        groups = {each.escalate_to for each in reviews.requirements_of(review) if each.escalate_to}
        locked.record(Event(f"{subject}.escalated"), review, groups=sorted(groups))
        jobs.drop(tx, review.review_id, jobs.Kind.REMINDER)
        jobs.enqueue(tx, jobs.Kind.ESCALATION, review.review_id, tenant=review.tenant)
        return reviews.change_if_open(
            tx, table, review, remind_at=None, escalate_at=None, **escalation
        )
    if review.remind_at and review.remind_at <= tx.now:
        locked.record(Event(f"{subject}.reminded"), review)
        jobs.enqueue(tx, jobs.Kind.REMINDER, review.review_id, tenant=review.tenant)
        review = reviews.change_if_open(tx, table, review, remind_at=None)
    return review
