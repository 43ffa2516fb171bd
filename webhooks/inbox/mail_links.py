"""The pages that mailed links open. With no cookie, the token is also the CSRF check."""

from typing import Any

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from hitl.audit import Actor
from hitl.channels.email.send_link import send_fresh_link
from hitl.engine.core import REFUSALS
from hitl.errors import Conflict, Forbidden, HitlError, NotFound, RateLimited
from hitl.identity import review_links
from hitl.identity.review_links import LinkState, ReviewLink
from hitl.schemas.enums import Via
from hitl.views.access import viewer
from hitl.views.reviewer_rights import ReviewerRights, reviewer_rights

from ..error_handlers import status_of
from ..service import service
from . import review_page
from .request_context import snapshot

blueprint = Blueprint("mailed", __name__, url_prefix="/m")


@blueprint.get("/<token>")
def show(token: str) -> ResponseReturnValue:
    """Mail scanners open links, so this changes nothing."""
    link, found = _open(token)
    return (
        review_page.render(found, link=link)
        if isinstance(found, review_page.ReviewPage)
        else _render_unusable_link(link, found)
    )


@blueprint.post("/<token>")
def answer(token: str) -> ResponseReturnValue:
    link, found = _open(token)
    if not isinstance(found, review_page.ReviewPage):
        return _render_unusable_link(link, found)
    assert link
    try:
        _submit_once(link, found)
    except REFUSALS as refusal:
        errors = review_page.form_errors(refusal, found)
        link, found = _open(token)
        if not isinstance(found, review_page.ReviewPage):
            return _render_unusable_link(link, found)
        return review_page.render(found, link=link, errors=errors, refusal=refusal), status_of(
            refusal
        )
    return redirect(request.path, 303)


@blueprint.post("/<token>/renew")
def renew(token: str) -> ResponseReturnValue:
    link, found = _open(token)
    if link is None or not isinstance(found, ReviewerRights) or found.obstacle:
        return redirect(request.path.removesuffix("/renew"), 303)
    try:
        send_fresh_link(service().engine, link)
    except (Conflict, Forbidden, RateLimited) as refusal:
        return _render_unusable_link(link, found, status_of(refusal), problem=str(refusal))
    return _render_unusable_link(link, found, 200, mailed=True)


def _open(token: str) -> tuple[ReviewLink | None, review_page.ReviewPage | ReviewerRights | None]:
    """A sheet if it can be answered with, or else where its person stands, if they still review."""
    with snapshot() as tx:
        if (link := review_links.read(tx, token)) is None:
            return None, None
        person, actor = (
            viewer(tx, service().engine.policies, link.email),
            Actor(link.email, Via.EMAIL),
        )
        try:
            theirs = reviewer_rights(tx, person, actor, link.review_id)
        except NotFound:
            return link, None
        if link.state is LinkState.LIVE and not theirs.obstacle:
            return link, review_page.read(tx, person, actor, link.review_id)
        return link, theirs if theirs.is_reviewer or theirs.answer else None


def _submit_once(link: ReviewLink, seen: review_page.ReviewPage) -> None:
    database = service().engine.database
    with database.transaction() as tx:
        if not review_links.mark_used(tx, link):
            raise Conflict("This link has just been used.")
    try:
        review_page.submit(seen)
    except HitlError:
        with database.transaction() as tx:
            review_links.mark_unused(tx, link)
        raise


def _render_unusable_link(
    link: ReviewLink | None, theirs: ReviewerRights | None, status: int | None = None, **more: Any
) -> ResponseReturnValue:
    is_receipt = theirs and theirs.answer and request.method != "POST"
    usual = 404 if link is None else 403 if theirs is None else 200 if is_receipt else 410
    page = render_template("link.html", link=link, standing=theirs, typed=request.form, **more)
    return page, status or usual
