"""The routes of one review's page, which an approval's `approval_url` points to."""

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
    """Records an answer, or reveals a masked param. One form posts both, to keep typed text."""
    page = _read(review_id)
    try:
        if (name := request.form.get("reveal")) is not None:
            value = reveal(service().engine, page.card.tenant, review_id, page.actor, name)
            return review_page.render(page, revealed={name: value})
        return redirect(url_for(".show", review_id=review_page.submit(page)), 303)
    except REFUSALS as refusal:
        errors = review_page.form_errors(refusal, page)
        html = review_page.render(_read(review_id), refusal=refusal, errors=errors)
        return html, status_of(refusal)


def _read(review_id: str) -> review_page.ReviewPage:
    with viewer_snapshot() as (tx, viewer):
        return review_page.read(tx, viewer, current_actor(), review_id)
