"""Where one person stands with one review, so that a page can say so before they type.

It grants nothing: the use cases judge every answer for themselves.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import cast

import sqlalchemy as sa

from hitl.audit import Actor
from hitl.engine.reviews import auth_level
from hitl.errors import Forbidden, NotFound
from hitl.people import is_among
from hitl.records import calls, decisions, reviews, workflows
from hitl.schemas.enums import ApprovalStatus, Finding, Vote
from hitl.store.tables import ApprovalRow, CallRow, ResolutionRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.views.access import Viewer


class Obstacle(StrEnum):
    CLOSED = auto()
    OVERDUE = auto()
    """Its time is up, though no worker has closed it yet."""
    ANSWERED = auto()
    REQUESTER = auto()
    ONLOOKER = auto()


@dataclass(frozen=True)
class ReviewerRights:
    review: reviews.Review
    """The rows are not masked."""
    call: CallRow
    workflow: WorkflowRow
    obstacle: Obstacle | None
    """Why they cannot answer."""
    answer: Vote | Finding | None
    """Their own."""
    is_reviewer: bool
    is_admin: bool
    doubt: Forbidden | None
    """Why their sign-in will not do for an answer that runs the call."""
    sign_in_to_reveal: str | None
    """What a rule asks of their sign-in, if it will not do for revealing a masked param."""
    drifted: bool
    """Its call's preview no longer held when it was to run, so reviewers were asked again."""

    @property
    def kind(self) -> reviews.ReviewKind:
        return reviews.ReviewKind.of(self.review.review_id)

    @property
    def may_reveal(self) -> bool:
        return self.is_reviewer and self.obstacle in (None, Obstacle.ANSWERED)

    @property
    def sequel(self) -> str | None:
        """The review that its call has gone on to."""
        latest = self.call.resolution_id or self.call.approval_id
        is_resolution = not reviews.is_approval(self.review.review_id)
        if is_resolution and not self.call.resolution_id and not self._is_rerun:
            return None
        return None if latest == self.review.review_id else latest

    @property
    def _is_rerun(self) -> bool:
        return cast(ResolutionRow, self.review).outcome is Finding.RETRY


def reviewer_rights(tx: Tx, viewer: Viewer, actor: Actor, review_id: str) -> ReviewerRights:
    """One that they may not see is no different from one that does not exist."""
    table = reviews.table_of(review_id)
    roles = sa.select(viewer.reviews(table), viewer.administers(table)).select_from(table)
    found = tx.execute(roles.where(table.review_id == review_id, viewer.sees(table))).first()
    if found is None:
        raise NotFound
    is_reviewer, is_admin = found
    review = reviews.get_by_id(tx, review_id)
    call, workflow = calls.get(tx, review.call_id), workflows.get(tx, review.workflow_key)
    answer, obstacle = _progress(tx, review, viewer.email)
    requirements = reviews.requirements_of(review)
    doubt = to_reveal = None
    if auth_level.missing_sign_in(actor, requirements, tx.now):
        to_reveal = auth_level.demand(requirements, "revealed")
    try:
        auth_level.require(actor, call.risk_tier, requirements, tx.now)
    except Forbidden as refusal:
        doubt = refusal
    obstacle = obstacle or (None if is_reviewer else Obstacle.ONLOOKER)
    drifted = _drifted_since(tx, review, call)
    return ReviewerRights(
        review, call, workflow, obstacle, answer, is_reviewer, is_admin, doubt, to_reveal, drifted
    )


def _drifted_since(tx: Tx, review: reviews.Review, call: CallRow) -> bool:
    if call.approval_id in (None, review.review_id):
        return False
    approvals = reviews.of_same_call(tx, reviews.get(tx, ApprovalRow, call.approval_id))
    return any(each.drift and each.created_at > review.created_at for each in approvals)


def _progress(
    tx: Tx, review: reviews.Review, email: str
) -> tuple[Vote | Finding | None, Obstacle | None]:
    if not reviews.is_approval(review.review_id):
        resolution = cast(ResolutionRow, review)
        finding = resolution.outcome if resolution.resolver == email else None
        return finding, Obstacle.CLOSED if resolution.closed_at or resolution.outcome else None
    approval = cast(ApprovalRow, review)
    votes = {
        each.approver: each.decision for each in decisions.of_approvals(tx, [approval.review_id])
    }
    if approval.status is ApprovalStatus.SUPERSEDED and decisions.editor_of(tx, approval) == email:
        votes[email] = Vote.EDITED
    applies = {
        Obstacle.CLOSED: bool(approval.closed_at),
        Obstacle.OVERDUE: tx.now >= approval.expires_at,
        Obstacle.ANSWERED: is_among(email, votes),
        Obstacle.REQUESTER: is_among(email, [approval.requested_by, *approval.forkers]),
    }
    return votes.get(email), next(filter(applies.get, applies), None)
