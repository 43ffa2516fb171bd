"""The page behind `approval_url`."""

from flask import Blueprint, redirect, request, url_for
from flask.typing import ResponseReturnValue

from hitl.engine.reveal import reveal
from hitl.engine.voting import REFUSALS

from ..problems import status_of
from ..service import service
from . import answering, sheet
from .access import signed_in
from .reading import actor, as_visitor

blueprint = Blueprint("reviews", __name__)


@blueprint.get("/approvals/<review_id>")
@signed_in
def show(review_id: str) -> ResponseReturnValue:
    return sheet.render(_read(review_id))


@blueprint.post("/approvals/<review_id>")
@signed_in
def answer(review_id: str) -> ResponseReturnValue:
    """Revealing posts the same form, so that what was typed in it comes back."""
    seen = _read(review_id)
    try:
        if (name := request.form.get("reveal")) is not None:
            value = reveal(service().engine, seen.card.tenant, review_id, seen.actor, name)
            return sheet.render(seen, revealed={name: value})
        return redirect(url_for(".show", review_id=answering.submit(seen)), 303)
    except REFUSALS as refusal:
        errors = answering.explain(refusal, seen)
        return sheet.render(_read(review_id), errors=errors, refusal=refusal), status_of(refusal)


def _read(review_id: str) -> sheet.Sheet:
    with as_visitor() as (tx, viewer):
        return sheet.read(tx, viewer, actor(), review_id)
