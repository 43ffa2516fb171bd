"""The page behind `approval_url`."""

from flask import Blueprint, redirect, request, url_for
from flask.typing import ResponseReturnValue

from hitl.engine.core import REFUSALS
from hitl.engine.reviews.reveal import reveal

from ..error_handlers import status_of
from ..service import service
from . import review_page
from .request_context import current_actor, viewer_snapshot
from .signin import login_required

blueprint = Blueprint("reviews", __name__)


@blueprint.get("/approvals/<review_id>")
@login_required
def show(review_id: str) -> ResponseReturnValue:
    return review_page.render(_read(review_id))


@blueprint.post("/approvals/<review_id>")
@login_required
def answer(review_id: str) -> ResponseReturnValue:
    """Revealing posts the same form, so that what was typed in it comes back."""
    seen = _read(review_id)
    try:
        if (name := request.form.get("reveal")) is not None:
            value = reveal(service().engine, seen.card.tenant, review_id, seen.actor, name)
            return review_page.render(seen, revealed={name: value})
        return redirect(url_for(".show", review_id=review_page.submit(seen)), 303)
    except REFUSALS as refusal:
        errors = review_page.form_errors(refusal, seen)
        return review_page.render(_read(review_id), errors=errors, refusal=refusal), status_of(
            refusal
        )


def _read(review_id: str) -> review_page.ReviewPage:
    with viewer_snapshot() as (tx, viewer):
        return review_page.read(tx, viewer, current_actor(), review_id)
