"""Checks and applies a reviewer's decision to approve, reject or edit a call."""

from collections.abc import Callable
from datetime import datetime

from hitl.audit import Actor
from hitl.engine import notifications, secrets
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.reviews import auth_level, grant, user_messages, voters, votes
from hitl.engine.reviews.edit import edit
from hitl.engine.settle import Step, settle
from hitl.engine.transitions import close_approval, skip
from hitl.errors import Conflict, Forbidden, InvalidInput, NotFound
from hitl.records import budgets, calls, decisions, reviews
from hitl.records.reviews import ReviewKind
from hitl.records.workflows import by_review
from hitl.schemas.enums import ApprovalStatus, ReasonCode, Vote, WorkflowStatus
from hitl.schemas.requests import DecisionRequest
from hitl.schemas.resources import Receipt
from hitl.store.tables import ApprovalRow, DecisionRow
from hitl.store.transaction import Tx

ExtraCheck = Callable[[ApprovalRow], None]
"""Raises to refuse a decision. It is called only if the person may answer the approval now."""


def decide(
    engine: Engine,
    tenant: str,
    approval_id: str,
    voter: Actor,
    request: DecisionRequest,
    extra_check: ExtraCheck | None = None,
) -> Receipt:
    missing = f"approval {approval_id}"
    if ReviewKind.of(approval_id) is not ReviewKind.APPROVAL:
        raise NotFound(f"There is no {missing}.")
    with engine.lock(by_review(approval_id, tenant), missing) as locked:
        approval, step = apply_decision(
            locked, approval_id, voter, request, at=locked.tx.now, extra_check=extra_check
        )
        granted = budgets.granted_with(locked.tx, approval_id) if request.budget else []
    status = locked.workflow.status
    resumed = approval.status is not ApprovalStatus.PENDING
    if not locked.workflow.external:  # External calls do not wait for each other.
        resumed &= status is WorkflowStatus.RUNNING and step is not Step.AWAIT_PREVIEW
    return Receipt(
        status="RESUMED" if resumed else "RECORDED",
        workflow_status=status,
        approval_id=approval.review_id,
        budget_id=next((one.budget_id for one in granted if voter.name in one.granted_by), None),
    )


def apply_decision(
    locked: WorkflowTx,
    approval_id: str,
    voter: Actor,
    request: DecisionRequest,
    *,
    at: datetime,
    extra_check: ExtraCheck | None = None,
) -> tuple[ApprovalRow, Step]:
    """Applies a reviewer's decision as if it were made at the time `at`.

    Returns the approval (the new one, after an edit) and the workflow's next step.
    """
    approval = reviews.get(locked.tx, ApprovalRow, approval_id)
    earlier = decisions.of_approvals(locked.tx, [approval_id])
    reason = request.reason and secrets.scrub_edit(request.reason, request.params, approval)
    with locked.audit_refusals(approval, voter, decision=request.decision, reason=reason):
        check_decision(locked, approval, earlier, voter, request, at, extra_check)
        match request.decision:
            case Vote.APPROVED:
                terms = grant.check_terms(locked, approval, voter, request, at)
                approval = votes.cast_vote(
                    locked, approval, voter, Vote.APPROVED, request.reason, at, earlier, terms
                )
            case Vote.REJECTED:
                approval = _reject(locked, approval, voter, request, at)
            case Vote.EDITED:
                approval = edit(locked, approval, voter, request, at)
    return approval, settle(locked)


def check_decision(
    locked: WorkflowTx,
    approval: ApprovalRow,
    earlier: list[DecisionRow],
    voter: Actor,
    request: DecisionRequest,
    at: datetime,
    extra_check: ExtraCheck | None = None,
) -> None:
    """Raises unless this person may give this answer at this time."""
    if request.approver not in (None, voter.name):
        # Errors are masked, so quoting `approver` would confirm anyone's guess at a secret.
        raise Forbidden(
            f"This token decides as {voter.name}, and `approver` names someone else.",
            code="wrong_approver",
        )
    voters.require_not_requester(voter.name, approval.requested_by, locked.workflow.forkers)
    voters.require_reviewer(approval, locked.roster, voter.name)
    pending = approval.status is ApprovalStatus.PENDING
    if approval.status is ApprovalStatus.EXPIRED or (pending and at >= approval.expires_at):
        raise Conflict(
            f"This request expired at {approval.expires_at:%Y-%m-%d %H:%M} UTC.", code="expired"
        )
    if not pending:
        raise Conflict(_how_it_ended(locked.tx, approval, earlier), code="already_decided")
    if vote := voters.vote_of(voter.name, earlier):
        raise Conflict(
            f"{voter.name} has already approved this (via {vote.via.lower()}), and counts once.",
            code="already_voted",
        )
    if extra_check:
        extra_check(approval)
    if request.decision is Vote.REJECTED:
        return
    user_messages.require_seen(locked, request.messages_seen)
    # After an edit nobody need wait, since the call is checked against the earlier preview.
    if approval.preview_by and not earlier:
        raise Conflict("Its preview is still being made. Try again.", code="busy")
    auth_level.require(voter, approval.risk_tier, reviews.requirements_of(approval), at)
    if votes.needs_reason(approval) and not request.reason:
        raise InvalidInput("This decision needs a written reason.", code="reason_required")


def _how_it_ended(tx: Tx, approval: ApprovalRow, votes: list[DecisionRow]) -> str:
    match approval.status:
        case ApprovalStatus.APPROVED if approval.budget_id:
            return f"This was already approved by budget {approval.budget_id}."
        case ApprovalStatus.APPROVED:
            return f"This was already approved by {', '.join(vote.approver for vote in votes)}."
        case ApprovalStatus.REJECTED:
            by = next(vote.approver for vote in votes if vote.decision is Vote.REJECTED)
            return f"This was already rejected by {by}."
        case ApprovalStatus.SUPERSEDED:
            new = reviews.of_same_call(tx, approval)[-1]
            editor = decisions.editor_of(tx, approval)
            return f"This was superseded: {editor} edited it. The new request is {new.review_id}."
        case _:
            return "This request was cancelled, so there is nothing to decide."


def _reject(
    locked: WorkflowTx, approval: ApprovalRow, voter: Actor, request: DecisionRequest, at: datetime
) -> ApprovalRow:
    reason, never = request.reason, request.do_not_retry
    decision = decisions.add(
        locked.tx, approval, voter, Vote.REJECTED, reason, at, do_not_retry=never
    )
    votes.record_vote(locked, approval, voter, decision)
    approval = close_approval(
        locked, approval, ApprovalStatus.REJECTED, actor=voter, reason=reason, do_not_retry=never
    )
    locked.change(has_rejections=True)
    if never:
        notifications.update_open_approvals(locked)
    call = calls.get(locked.tx, approval.call_id)
    skip(locked, call, ReasonCode.REJECTED, decisions.rejection_message(decision))
    return approval
