"""Judges a click that a channel has acknowledged, as of its receipt."""

from typing import Any

from hitl.audit import Actor
from hitl.engine import core, notifications
from hitl.engine.admission.judge import denial_reason, propose_again
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.reviews import votes
from hitl.engine.reviews.decide import apply_decision
from hitl.engine.reviews.edit import edited_params, require_change
from hitl.engine.reviews.resolve import apply_answer
from hitl.engine.reviews.timers import advance_approval
from hitl.errors import Forbidden, InvalidInput, NotFound
from hitl.policy import Action
from hitl.records import calls, clicks, reviews
from hitl.records.workflows import by_review
from hitl.schemas.requests import DecisionRequest, ResolutionRequest
from hitl.store.tables import ApprovalRow, ClickRow

Answer = DecisionRequest | ResolutionRequest

UNKNOWN_REVIEW = "This request is not known here, so nothing was done."


def apply_click(engine: Engine, click: ClickRow, sender: Actor, answer: Answer | Forbidden) -> None:
    """Does nothing the second time. If the click does not count, its row says why.

    A channel that cannot vouch for the sender passes its objection instead of the answer.
    """
    try:
        _judge(engine, click, sender, answer)
    except NotFound:
        with engine.database.transaction() as tx:
            if clicks.mark_handled(tx, click):
                clicks.note_refusal(tx, click, UNKNOWN_REVIEW)


def validate_edit(engine: Engine, approval_id: str, changed: dict[str, Any], reason: str) -> None:
    """Raises what is sure to be said of this edit, while its author can still mend it."""
    with engine.lock(by_review(approval_id)) as locked:
        if locked.workflow.purged_at:  # Or it would be told that the erased params are missing.
            raise InvalidInput(
                "This is already closed, and its workflow was purged.", code="purged"
            )
        approval = reviews.get(locked.tx, ApprovalRow, approval_id)
        params = edited_params(locked, approval, changed)
        # Its author is not known yet, and must not learn that a guess at a masked value is right.
        if changed.keys().isdisjoint(approval.sensitive):
            require_change(approval, params)
        proposal = propose_again(locked, calls.get(locked.tx, approval.call_id), params)
        verdict = locked.policy.judge(proposal)
    if verdict.action is Action.DENY:
        raise InvalidInput(denial_reason(verdict), code="denied")
    requirements = *verdict.requirements, *reviews.requirements_of(approval)
    if not reason and any(each.require_reason for each in requirements):
        raise InvalidInput("With this edit, it needs a written reason.", code="reason_required")


def _judge(engine: Engine, click: ClickRow, sender: Actor, answer: Answer | Forbidden) -> None:
    which, locked = by_review(click.review_id), None
    try:
        with engine.lock(which) as locked:
            if clicks.mark_handled(locked.tx, click):
                _apply(locked, click, sender, answer)
                _follow_up(locked, click)
    except core.REFUSALS as refusal:  # All that it had written is rolled back.
        with engine.lock(which) as afterwards:
            if clicks.mark_handled(afterwards.tx, click):
                if locked and locked.audit_refusal:
                    locked.audit_refusal(afterwards)
                clicks.note_refusal(afterwards.tx, click, str(refusal))
                _follow_up(afterwards, click)


def _follow_up(locked: WorkflowTx, click: ClickRow) -> None:
    """An expiry or a final approval may have been waiting for this click."""
    if reviews.is_approval(click.review_id):
        advance_approval(locked, click.review_id)
    notifications.show_review(locked, click.review_id)


def _apply(locked: WorkflowTx, click: ClickRow, sender: Actor, answer: Answer | Forbidden) -> None:
    match answer:
        case DecisionRequest():
            apply_decision(locked, click.review_id, sender, answer, at=click.received_at)
        case ResolutionRequest():
            apply_answer(locked, click.review_id, sender, answer)
        case Forbidden():
            with votes.auditing_refusals(
                locked, reviews.get_by_id(locked.tx, click.review_id), sender
            ):
                raise answer
