"""Judges a click that a channel has acknowledged, as of its receipt."""

from contextlib import suppress

from hitl.approvals import clicks, reviews
from hitl.audit import Actor
from hitl.engine import asking, voting
from hitl.engine.core import Engine, Locked, of_review
from hitl.engine.decide import apply_decision
from hitl.engine.resolve import apply_answer
from hitl.engine.timers import tend_approval
from hitl.errors import Forbidden, NotFound
from hitl.schemas.requests import DecisionRequest, ResolutionRequest
from hitl.store.tables import ClickRow

Answer = DecisionRequest | ResolutionRequest


def apply_click(engine: Engine, click: ClickRow, sender: Actor, answer: Answer | Forbidden) -> None:
    """Does nothing the second time. If the click does not count, its row says why.

    A channel that cannot vouch for the sender passes its objection instead of the answer.
    """
    with suppress(NotFound), engine.lock(of_review(click.review_id)) as locked:
        if not clicks.mark_handled(locked.tx, click):
            return
        try:
            _apply(locked, click, sender, answer)
        except voting.REFUSALS as refusal:
            clicks.note_refusal(locked.tx, click, str(refusal))
        if reviews.is_approval(click.review_id):
            tend_approval(locked, click.review_id)
        asking.show_card(locked, click.review_id)
        return
    with engine.database.transaction() as tx:
        if clicks.mark_handled(tx, click):
            clicks.note_refusal(tx, click, "This request is not known here, so nothing was done.")


def _apply(locked: Locked, click: ClickRow, sender: Actor, answer: Answer | Forbidden) -> None:
    match answer:
        case DecisionRequest():
            apply_decision(locked, click.review_id, sender, answer, at=click.received_at)
        case ResolutionRequest():
            apply_answer(locked, click.review_id, sender, answer)
        case Forbidden():
            with voting.auditing_refusals(
                locked, reviews.get_either(locked.tx, click.review_id), sender
            ):
                raise answer
