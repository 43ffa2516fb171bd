"""Says what one person may do with one review, so that its page can tell them before they type.

This grants nothing. The engine checks every answer for itself.
"""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from hitl.audit import Actor
from hitl.engine.reviews import auth_level
from hitl.engine.reviews.voters import is_requester
from hitl.errors import Forbidden, NotFound
from hitl.records import calls, reviews, workflows
from hitl.records.reviews import ReviewKind
from hitl.schemas.enums import ApprovalStatus, CallStatus, Finding, Vote
from hitl.schemas.masking import Verbatim
from hitl.store.tables import ApprovalRow, CallRow
from hitl.store.transaction import Tx
from hitl.views.access import Viewer
from hitl.views.masking import Masker, View
from hitl.views.review_kinds import KINDS
from hitl.views.review_kinds.base import Choice, Obstacle


@dataclass(frozen=True)
class ReviewState(View):
    """The state of a review. A field is None if the review's kind does not have it."""

    created_at: datetime
    closed_at: datetime | None
    status: ApprovalStatus | None = None
    attempt: int | None = None
    resolver: Verbatim[str | None] = None
    overtaken_by: str | None = None


@dataclass(frozen=True)
class CallState(View):
    tool: Verbatim[str]
    status: CallStatus


@dataclass(frozen=True)
class ReviewerRights(View):
    kind: ReviewKind
    review: ReviewState
    call: CallState
    obstacle: Obstacle | None
    answer: Vote | Finding | None
    """The answer that this person gave."""
    is_reviewer: bool
    is_admin: bool
    is_requester: bool
    """Whether the person asked for the call or forked its workflow."""
    sign_in_error: Verbatim[Forbidden | None]
    """The error to show if this person needs a stronger sign-in before letting the call run."""
    sign_in_to_reveal: Verbatim[str | None]
    """Describes the stronger sign-in that this person needs to see masked params, if any."""
    drifted: bool
    """Whether reviewers were asked again because the call's preview changed before it ran."""
    newer_review_id: Verbatim[str | None]
    """The id of the call's newer review, if it has one."""

    def allowed(self, choices: tuple[Choice, ...]) -> tuple[Choice, ...]:
        """Returns those of a card's choices that this person may make."""
        if self.obstacle:
            return ()
        return tuple(c for c in choices if not (self.is_requester and c is Choice.RUN_AGAIN))

    @property
    def may_reveal(self) -> bool:
        return self.is_reviewer and self.obstacle in (None, Obstacle.ANSWERED)


def reviewer_rights(tx: Tx, viewer: Viewer, actor: Actor, review_id: str) -> ReviewerRights:
    """Returns the viewer's rights, or raises `NotFound` if the viewer may not see the review."""
    kind = ReviewKind.of(review_id)
    roles = sa.select(viewer.reviews(kind), viewer.administers(kind.table)).select_from(kind.table)
    found = tx.execute(roles.where(kind.table.review_id == review_id, viewer.sees(kind))).first()
    if found is None:
        raise NotFound
    is_reviewer, is_admin = found
    review = reviews.get_by_id(tx, review_id)
    call = calls.get(tx, review.call_id)
    answer, obstacle, latest_id = KINDS[kind].participation(tx, review, call, viewer.email)
    requirements = reviews.requirements_of(review)
    sign_in_error = sign_in_to_reveal = None
    if auth_level.missing_sign_in(actor, requirements, tx.now):
        sign_in_to_reveal = auth_level.describe_sign_in(requirements, "revealed")
    try:
        auth_level.require(actor, call.risk_tier, requirements, tx.now)
    except Forbidden as error:
        sign_in_error = error
    workflow = workflows.get(tx, review.workflow_key)
    masker = Masker(workflow.secrets)
    return masker.build(
        ReviewerRights,
        kind=kind,
        review=masker.build(ReviewState, review),
        call=masker.build(CallState, call),
        obstacle=obstacle or (None if is_reviewer else Obstacle.ONLOOKER),
        answer=answer,
        is_reviewer=is_reviewer,
        is_admin=is_admin,
        is_requester=is_requester(viewer.email, call.requested_by, workflow.forkers),
        sign_in_error=sign_in_error,
        sign_in_to_reveal=sign_in_to_reveal,
        drifted=_drifted_since(tx, review, call),
        newer_review_id=None if latest_id == review_id else latest_id,
    )


def _drifted_since(tx: Tx, review: reviews.Review, call: CallRow) -> bool:
    if call.approval_id in (None, review.review_id):
        return False
    approvals = reviews.of_same_call(tx, reviews.get(tx, ApprovalRow, call.approval_id))
    return any(later.drift and later.created_at > review.created_at for later in approvals)
