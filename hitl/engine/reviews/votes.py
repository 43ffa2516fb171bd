"""Stores and counts votes, and approves a call once every quorum is met."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from hitl.audit import Actor, Event
from hitl.engine import notifications
from hitl.engine.admission import ask
from hitl.engine.core import WorkflowTx
from hitl.engine.reviews.click_order import wait_for_earlier_clicks
from hitl.engine.reviews.grant import grant_budgets
from hitl.engine.reviews.voters import reviewers
from hitl.engine.transitions import close_approval
from hitl.identity.roster import members_by_rotation
from hitl.people import person_key, person_keys
from hitl.policy import Roster, eligible_voters, votes_needed
from hitl.policy.quorum import roster_without
from hitl.records import calls, decisions, reviews
from hitl.schemas.enums import ApprovalStatus, CallStatus, Vote
from hitl.schemas.resources import Quorum
from hitl.store.tables import ApprovalRow, DecisionRow


def cast_vote(
    locked: WorkflowTx,
    approval: ApprovalRow,
    voter: Actor,
    vote: Vote,
    reason: str | None,
    at: datetime,
    earlier: Sequence[DecisionRow] = (),
    budget: dict[str, Any] | None = None,
) -> ApprovalRow:
    """Adds a vote in favour to the `earlier` ones, and approves if that vote meets the quorum."""
    decision = decisions.add(locked.tx, approval, voter, vote, reason, at, budget=budget)
    record_vote(locked, approval, voter, decision)
    approval = approve_if_quorum_met(locked, approval, [*earlier, decision], voter)
    if approval.status is ApprovalStatus.PENDING:
        notifications.show_review(locked, approval.review_id)
    return approval


def record_vote(locked: WorkflowTx, approval: ApprovalRow, voter: Actor, vote: DecisionRow) -> None:
    locked.record(
        Event.DECISION_RECORDED,
        review=approval,
        actor=voter,
        decision=vote.decision,
        reason=vote.reason,
        budget=vote.budget,
        clicked_at=vote.decided_at.isoformat() if vote.decided_at < locked.tx.now else None,
    )


def approve_if_quorum_met(
    locked: WorkflowTx,
    approval: ApprovalRow,
    votes: Sequence[DecisionRow],
    actor: Actor | None = None,
) -> ApprovalRow:
    """Approves the call if the votes of current group members meet every quorum.

    It holds off while an earlier click on this approval is still to be applied.
    """
    if not votes or missing_votes(approval, locked.roster, votes):
        return approval
    last = max(votes, key=lambda vote: vote.decided_at)
    if wait_for_earlier_clicks(locked, approval, before=last.decided_at, to_approve=True):
        return approval
    members = reviewers(approval, locked.roster)
    approvers = [vote.approver for vote in votes if vote.approver in members]
    if on_call := members_by_rotation(locked.policy, locked.roster, approvers):
        approval = reviews.change_open(locked.tx, approval, on_call=on_call)
    actor = actor or Actor(last.approver, last.via)
    approval = close_approval(
        locked,
        approval,
        ApprovalStatus.APPROVED,
        actor=actor,
        reason=votes[-1].reason,
        approvers=approvers,
    )
    grant_budgets(locked, approval, votes, actor)
    call = calls.get(locked.tx, approval.call_id)
    # The time to start runs from the vote, so that an outage does not make an old click fresh.
    calls.move(locked.tx, call, CallStatus.READY, start_by=last.decided_at + approval.start_within)
    notifications.update_siblings(locked, call)
    return approval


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
    """Yields the progress of each of an approval's quorums, and whose vote would still help it."""
    voters = person_keys(vote.approver for vote in votes if vote.decision is not Vote.REJECTED)
    roster = roster_without(roster, approval.forkers)
    by_quorum = sorted(reviews.requirements_of(approval), key=lambda need: need.quorum)
    # Of two rules that ask the same people, only the one with the larger quorum is shown.
    for need in {(need.group, need.stand_in): need for need in by_quorum}.values():
        pool = eligible_voters(
            [need], roster, requester=approval.requested_by, escalated=approval.escalated
        )
        have = min(len(person_keys(pool) & voters), need.quorum)
        silent = frozenset(member for member in pool if person_key(member) not in voters)
        awaited = silent if have < need.quorum else frozenset()
        yield Quorum(group=need.group, quorum=need.quorum, votes=have), awaited


def needs_reason(approval: ApprovalRow) -> bool:
    return any(need.require_reason for need in reviews.requirements_of(approval))


def escalation_of(approval: ApprovalRow) -> dict[str, Any]:
    """Returns the column values that mark an approval as escalated."""
    deciders = ask.deciders(reviews.requirements_of(approval), escalated=True)
    return {"escalated": True, "deciders": deciders}
