"""The admins' pages of a workflow's checkpoints, and the form that forks one."""

import secrets

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from hitl import masks
from hitl.engine.core import REFUSALS
from hitl.engine.workflows.fork import fork
from hitl.errors import InvalidInput
from hitl.schemas.requests import ForkRequest
from hitl.text import digest_of
from hitl.views import admin, forks

from ..error_handlers import status_of
from ..service import service
from .request_context import current_actor, normalize_newlines, viewer_snapshot
from .signin import login_required

blueprint = Blueprint("forks", __name__, url_prefix="/workflows/<tenant>/<workflow_id>/checkpoints")


@blueprint.get("")
@login_required
def checkpoints(tenant: str, workflow_id: str) -> ResponseReturnValue:
    with viewer_snapshot() as (tx, viewer):
        overview = admin.get_overview(tx, viewer, tenant, workflow_id)
        steps = forks.steps(tx, overview)
    return render_template("forks/checkpoints.html", overview=overview, steps=steps)


@blueprint.get("/<int:number>")
@login_required
def checkpoint(tenant: str, workflow_id: str, number: int) -> ResponseReturnValue:
    return _render(tenant, workflow_id, number)


@blueprint.post("/<int:number>")
@login_required
def create_fork(tenant: str, workflow_id: str, number: int) -> ResponseReturnValue:
    with viewer_snapshot() as (tx, viewer):
        overview = admin.get_overview(tx, viewer, tenant, workflow_id)
        saved = forks.fork_point(tx, overview, number)
    try:
        body = _parse_form(number, saved.system)
        # The form holds a nonce, so only a double click posts the same idempotency key twice.
        key = digest_of([number, request.form.to_dict()])
        fork_id, _ = fork(service().engine, tenant, workflow_id, current_actor(), body, key)
    except REFUSALS as refusal:
        return _render(tenant, workflow_id, number, refusal=str(refusal)), status_of(refusal)
    return redirect(url_for("admin.show", tenant=tenant, workflow_id=fork_id), 303)


def _parse_form(number: int, shown_prompt: str) -> ForkRequest:
    form = {name: normalize_newlines(text).strip() for name, text in request.form.items()}
    original = normalize_newlines(shown_prompt).strip()
    prompt = form.get("system", original)
    edited = prompt != original
    if edited and masks.MASK in prompt:
        raise InvalidInput("The system prompt has a mask in it. Replace that, or leave it out.")
    return ForkRequest.parse(
        {
            "checkpoint_id": number,
            "input": form.get("input") or None,
            "system": prompt if edited else None,
            "model": form.get("model") or None,
            "current_tools": "current_tools" in form,
        }
    )


def _render(tenant: str, workflow_id: str, number: int, refusal: str | None = None) -> str:
    with viewer_snapshot() as (tx, viewer):
        overview = admin.get_overview(tx, viewer, tenant, workflow_id)
        saved = forks.fork_point(tx, overview, number)
        whole = "whole" in request.args
        dialogue = admin.dialogue(tx, overview, whole=whole, count=saved.message_count)
    typed = {"system": saved.system, "model": saved.model} | request.form.to_dict()
    return render_template(
        "forks/checkpoint.html",
        overview=overview,
        saved=saved,
        latest=overview.checkpoint_id,
        dialogue=dialogue,
        typed=typed,
        refusal=refusal,
        nonce=secrets.token_hex(8),
    )
