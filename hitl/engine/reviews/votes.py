"""Counts votes: who may cast one, and when they are enough."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from hitl.audit import Actor, Event
from hitl.engine import notifications, transitions
from hitl.engine.admission import ask
from hitl.engine.core import REFUSALS, Engine, WorkflowTx
from hitl.errors import Conflict, Forbidden
from hitl.identity.roster import members_by_rotation
from hitl.people import is_among, person_key, person_keys
from hitl.policy import Roster, eligible_voters, votes_needed
from hitl.policy.quorum import roster_without
from hitl.records import calls, clicks, decisions, reviews
from hitl.records.workflows import WorkflowKey
from hitl.schemas.enums import ApprovalStatus, CallStatus, Vote
from hitl.schemas.resources import Quorum
from hitl.store.tables import ApprovalRow, CallRow, DecisionRow

# How long an expiry or a final approval waits for clicks that came before it.
CLICK_PATIENCE = timedelta(minutes=5)


@contextmanager
def answering(engine: Engine, which: WorkflowKey, missing: str) -> Iterator[WorkflowTx]:
    """Like `Engine.lock`. A refusal rolls back, and is then audited in a transaction of its own."""
    locked = None
    try:
        with engine.lock(which, missing) as locked:
            yield locked
    except REFUSALS:
        if locked and locked.audit_refusal:
            with engine.lock(which, missing) as afterwards:
                locked.audit_refusal(afterwards)
        raise


@contextmanager
def auditing_refusals(
    locked: WorkflowTx, review: reviews.Review, actor: Actor, **attempted: Any
) -> Iterator[None]:
    """Leaves the audit event of a refusal in `locked.audit_refusal`, to outlive the rollback."""
    try:
        yield
    except REFUSALS as error:
        details = {"code": error.code, "error": str(error), **attempted}
        locked.audit_refusal = lambda afterwards: afterwards.record(
            Event.DECISION_REFUSED, review, actor=actor, **details
        )
        raise


def require_reviewer(locked: WorkflowTx, review: reviews.Review, voter: Actor) -> None:
    if voter.name not in reviewers(review, locked.roster):
        requirements = reviews.requirements_of(review)
        groups = " or ".join(ask.deciders(requirements, escalated=review.escalated))
        raise Forbidden(
            f"{voter.name} is not a reviewer of this request. It is for {groups}.",
            code="not_a_reviewer",
        )


def reviewers(review: reviews.Review, roster: Roster) -> frozenset[str]:
    """Returns the members of every group that may answer it now."""
    requirements = reviews.requirements_of(review)
    return eligible_voters(requirements, roster, requester=None, escalated=review.escalated)


def require_not_requester(locked: WorkflowTx, asked: ApprovalRow | CallRow, voter: Actor) -> None:
    if is_among(voter.name, [asked.requested_by]):
        raise Forbidden("You asked for this, so someone else must decide it.", code="own_request")
    if is_among(voter.name, locked.workflow.forkers):
        raise Forbidden(
            "You forked the workflow that asks for this, so someone else must decide it.",
            code="own_request",
        )


def missing_votes(approval: ApprovalRow, roster: Roster, votes: Sequence[DecisionRow]) -> int:
    return votes_needed(
        reviews.requirements_of(approval),
        roster_without(roster, approval.forkers),
        [vote.approver for vote in votes if vote.decision is not Vote.REJECTED],
        requester=approval.requested_by,
        escalated=approval.escalated,
    )


def quorums(
    approval: ApprovalRow, roster: Roster, votes: Sequence[DecisionRow]
) -> Iterator[tuple[Quorum, frozenset[str]]]:
    """How far each has come, and whose vote would still help it."""
    voters = person_keys(vote.approver for vote in votes if vote.decision is not Vote.REJECTED)
    roster = roster_without(roster, approval.forkers)
    by_quorum = sorted(reviews.requirements_of(approval), key=lambda each: each.quorum)
    # Two rules that ask the same people make one line of progress.
    for each in {(each.group, each.stand_in): each for each in by_quorum}.values():
        pool = eligible_voters(
            [each], roster, requester=approval.requested_by, escalated=approval.escalated
        )
        have = min(len(person_keys(pool) & voters), each.quorum)
        silent = frozenset(member for member in pool if person_key(member) not in voters)
        awaited = silent if have < each.quorum else frozenset()
        yield Quorum(group=each.group, quorum=each.quorum, votes=have), awaited


def needs_reason(approval: ApprovalRow) -> bool:
    return any(each.require_reason for each in reviews.requirements_of(approval))


def escalation_of(approval: ApprovalRow) -> dict[str, Any]:
    """The changes that mark an approval as escalated."""
    deciders = ask.deciders(reviews.requirements_of(approval), escalated=True)
    return {"escalated": True, "deciders": deciders}


def cast_vote(
    locked: WorkflowTx,
    approval: ApprovalRow,
    voter: Actor,
    vote: Vote,
    reason: str | None,
    at: datetime,
    earlier: Sequence[DecisionRow] = (),
) -> ApprovalRow:
    """Adds a vote in favour, and approves if that is the last one needed."""
    decision = decisions.add(locked.tx, approval, voter, vote, reason, at)
    record_vote(locked, approval, voter, decision)
    approval = approve_if_quorum_met(locked, approval, [*earlier, decision], voter)
    if approval.status is ApprovalStatus.PENDING:
        notifications.show_review(locked, approval.review_id)
    return approval


def record_vote(locked: WorkflowTx, approval: ApprovalRow, voter: Actor, vote: DecisionRow) -> None:
    locked.record(
        Event.DECISION_RECORDED,
        approval,
        actor=voter,
        decision=vote.decision,
        reason=vote.reason,
        clicked_at=vote.decided_at.isoformat() if vote.decided_at < locked.tx.now else None,
    )


def approve_if_quorum_met(
    locked: WorkflowTx,
    approval: ApprovalRow,
    votes: Sequence[DecisionRow],
    actor: Actor | None = None,
) -> ApprovalRow:
    """Approves if today's members have met every quorum, and no earlier click might reject."""
    if not votes or missing_votes(approval, locked.roster, votes):
        return approval
    last = max(votes, key=lambda vote: vote.decided_at)
    if awaits_clicks(locked, approval, before=last.decided_at, to_approve=True):
        return approval
    members = reviewers(approval, locked.roster)
    approvers = [vote.approver for vote in votes if vote.approver in members]
    if on_call := members_by_rotation(locked.policy, locked.roster, approvers):
        approval = reviews.change_if_open(locked.tx, ApprovalRow, approval, on_call=on_call)
    approval = transitions.close_approval(
        locked,
        approval,
        ApprovalStatus.APPROVED,
        actor=actor or Actor(last.approver, last.via),
        reason=votes[-1].reason,
        approvers=approvers,
    )
    call = calls.get(locked.tx, approval.call_id)
    # From the vote, not from now: a click that waited out an outage is no fresher for it.
    calls.move(locked.tx, call, CallStatus.READY, start_by=last.decided_at + approval.start_within)
    notifications.update_siblings(locked, call)
    return approval


def awaits_clicks(
    locked: WorkflowTx, approval: ApprovalRow, *, before: datetime, to_approve: bool = False
) -> bool:
    """The wait is timed from its start, not from the click, so that no outage uses it up.

    An approval never overtakes a click on Reject: it waits for that click until it expires.
    """
    tx = locked.tx
    earlier = clicks.unhandled(tx, approval.review_id, before=before)
    if not earlier:
        return False
    since = approval.clicks_awaited_since or tx.now
    if tx.now >= since + CLICK_PATIENCE:
        return to_approve and any(map(clicks.is_rejection, earlier))
    reviews.change_if_open(tx, ApprovalRow, approval, clicks_awaited_since=since)
    transitions.set_timer(locked, approval.review_id, since + CLICK_PATIENCE)
    return True


def require_no_earlier_click(
    locked: WorkflowTx, approval: ApprovalRow, *, before: datetime
) -> None:
    """Passes over only an old click that a worker has failed to judge, so no outage reorders."""
    tx = locked.tx
    for click in clicks.unhandled(tx, approval.review_id, before=before):
        is_recent = tx.now < click.received_at + CLICK_PATIENCE
        if is_recent or clicks.is_rejection(click) or not clicks.was_tried(tx, click):
            raise Conflict("An earlier click on this is being processed. Try again.", code="busy")
