"""The pages that mailed links open. With no cookie, the token is also the CSRF check."""

from typing import Any

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from hitl.audit import Actor
from hitl.channels import email
from hitl.engine.views.standing import Standing, standing
from hitl.engine.views.viewers import viewer
from hitl.engine.voting import REFUSALS
from hitl.errors import Conflict, Forbidden, HitlError, NotFound, RateLimited
from hitl.identity import links
from hitl.identity.links import Link, State
from hitl.schemas.enums import Via

from ..problems import status_of
from ..service import service
from . import answering, sheet
from .reading import snapshot

blueprint = Blueprint("mailed", __name__, url_prefix="/m")


@blueprint.get("/<token>")
def show(token: str) -> ResponseReturnValue:
    """Mail scanners open links, so this changes nothing."""
    link, found = _open(token)
    return sheet.render(found, link=link) if isinstance(found, sheet.Sheet) else _dead(link, found)


@blueprint.post("/<token>")
def answer(token: str) -> ResponseReturnValue:
    link, found = _open(token)
    if not isinstance(found, sheet.Sheet):
        return _dead(link, found)
    assert link
    try:
        _submit_once(link, found)
    except REFUSALS as refusal:
        errors = answering.explain(refusal, found)
        link, found = _open(token)
        if not isinstance(found, sheet.Sheet):
            return _dead(link, found)
        return sheet.render(found, link=link, errors=errors, refusal=refusal), status_of(refusal)
    return redirect(request.path, 303)


@blueprint.post("/<token>/renew")
def renew(token: str) -> ResponseReturnValue:
    link, found = _open(token)
    if link is None or not isinstance(found, Standing) or found.obstacle:
        return redirect(request.path.removesuffix("/renew"), 303)
    try:
        email.send_fresh_link(service().engine, link)
    except (Conflict, Forbidden, RateLimited) as refusal:
        return _dead(link, found, status_of(refusal), problem=str(refusal))
    return _dead(link, found, 200, mailed=True)


def _open(token: str) -> tuple[Link | None, sheet.Sheet | Standing | None]:
    """A sheet if it can be answered with, or else where its person stands, if they still review."""
    with snapshot() as tx:
        if (link := links.read(tx, token)) is None:
            return None, None
        person, actor = (
            viewer(tx, service().engine.policies, link.email),
            Actor(link.email, Via.EMAIL),
        )
        try:
            theirs = standing(tx, person, actor, link.review_id)
        except NotFound:
            return link, None
        if link.state is State.LIVE and not theirs.obstacle:
            return link, sheet.read(tx, person, actor, link.review_id)
        return link, theirs if theirs.is_reviewer or theirs.answer else None


def _submit_once(link: Link, seen: sheet.Sheet) -> None:
    database = service().engine.database
    with database.transaction() as tx:
        if not links.spend(tx, link):
            raise Conflict("This link has just been used.")
    try:
        answering.submit(seen)
    except HitlError:
        with database.transaction() as tx:
            links.restore(tx, link)
        raise


def _dead(
    link: Link | None, theirs: Standing | None, status: int | None = None, **more: Any
) -> ResponseReturnValue:
    is_receipt = theirs and theirs.answer and request.method != "POST"
    usual = 404 if link is None else 403 if theirs is None else 200 if is_receipt else 410
    page = render_template("link.html", link=link, standing=theirs, typed=request.form, **more)
    return page, status or usual
