"""Applies a click that a channel has acknowledged, as of the time when it was received."""

from hitl.audit import Actor
from hitl.engine import notifications
from hitl.engine.core import REFUSALS, Engine, WorkflowTx
from hitl.engine.reviews.decide import apply_decision
from hitl.engine.reviews.resolve import apply_answer
from hitl.engine.reviews.timers import advance_approval
from hitl.errors import Forbidden, HitlError, NotFound
from hitl.records import clicks, reviews
from hitl.records.reviews import ReviewKind
from hitl.records.workflows import by_review
from hitl.schemas.requests import DecisionRequest, ResolutionRequest
from hitl.store.tables import ClickRow

Answer = DecisionRequest | ResolutionRequest

UNKNOWN_REVIEW = "This request is not known here, so nothing was done."


def apply_click(engine: Engine, click: ClickRow, sender: Actor, answer: Answer | Forbidden) -> None:
    """Applies a click's answer once. If the answer is refused, the click's row says why.

    A channel that cannot vouch for the sender passes its objection in place of the answer.
    """
    locked = None
    try:
        with engine.lock(by_review(click.review_id)) as locked:
            if clicks.mark_handled(locked.tx, click):
                try:
                    _apply(locked, click, sender, answer)
                except REFUSALS as refusal:
                    _store_after_rollback(locked, click, refusal)
                    raise
                _follow_up(locked, click)
    except REFUSALS:
        if not (locked and locked.after_refusal):
            raise
    except NotFound:
        with engine.database.transaction() as tx:
            if clicks.mark_handled(tx, click):
                clicks.note_refusal(tx, click, UNKNOWN_REVIEW)


def _apply(locked: WorkflowTx, click: ClickRow, sender: Actor, answer: Answer | Forbidden) -> None:
    match answer:
        case DecisionRequest():
            apply_decision(locked, click.review_id, sender, answer, at=click.received_at)
        case ResolutionRequest():
            apply_answer(locked, click.review_id, sender, answer)
        case Forbidden():
            with locked.audit_refusals(reviews.get_by_id(locked.tx, click.review_id), sender):
                raise answer


def _store_after_rollback(locked: WorkflowTx, click: ClickRow, refusal: HitlError) -> None:
    """Has the transaction that audits a refusal also mark the click as handled and refused."""
    audit = locked.after_refusal

    def store(again: WorkflowTx) -> None:
        if clicks.mark_handled(again.tx, click):
            if audit:
                audit(again)
            clicks.note_refusal(again.tx, click, str(refusal))
            _follow_up(again, click)

    locked.after_refusal = store


def _follow_up(locked: WorkflowTx, click: ClickRow) -> None:
    """Grants or expires an approval that was waiting for this click, and updates the card."""
    if ReviewKind.of(click.review_id) is ReviewKind.APPROVAL:
        advance_approval(locked, click.review_id)
    notifications.show_review(locked, click.review_id)
