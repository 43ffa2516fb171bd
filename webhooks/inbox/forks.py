"""The admins' pages of a workflow's checkpoints, and the form that forks one."""

import secrets

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from hitl import masks
from hitl.engine.core import REFUSALS
from hitl.engine.workflows.fork import checkpoint_to_fork, fork
from hitl.errors import InvalidInput
from hitl.records.workflows import pinned_agent
from hitl.schemas.requests import ForkRequest
from hitl.store.tables import WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import digest_of
from hitl.views import admin, forks
from hitl.views.conversation import dialogue_of

from ..error_handlers import status_of
from ..service import service
from .request_context import current_actor, normalize_newlines, viewer_snapshot
from .signin import login_required

blueprint = Blueprint("forks", __name__, url_prefix="/workflows/<tenant>/<workflow_id>/checkpoints")


@blueprint.get("")
@login_required
def checkpoints(tenant: str, workflow_id: str) -> ResponseReturnValue:
    with viewer_snapshot() as (tx, viewer):
        row = admin.workflow_row(tx, viewer, tenant, workflow_id)
        steps = [] if row.purged_at else forks.steps(tx, row)
    return render_template(
        "forks/checkpoints.html",
        overview=admin.overview(row),
        steps=steps,
        purged=bool(row.purged_at),
    )


@blueprint.get("/<int:number>")
@login_required
def checkpoint(tenant: str, workflow_id: str, number: int) -> ResponseReturnValue:
    return _render(tenant, workflow_id, number)


@blueprint.post("/<int:number>")
@login_required
def create_fork(tenant: str, workflow_id: str, number: int) -> ResponseReturnValue:
    with viewer_snapshot() as (tx, viewer):
        row = admin.workflow_row(tx, viewer, tenant, workflow_id)
        checkpoint_to_fork(tx, row, number)
        shown = _as_pinned(tx, row)
    try:
        body = _parse_form(number, shown["system"])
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


def _as_pinned(tx: Tx, row: WorkflowRow) -> dict[str, str]:
    agent = pinned_agent(tx, row)
    return {"system": masks.scrub(agent.system or "", row.secrets), "model": agent.model}


def _render(tenant: str, workflow_id: str, number: int, refusal: str | None = None) -> str:
    with viewer_snapshot() as (tx, viewer):
        row = admin.workflow_row(tx, viewer, tenant, workflow_id)
        saved = checkpoint_to_fork(tx, row, number)
        dialogue = dialogue_of(tx, row, whole="whole" in request.args, count=saved.message_count)
        typed = _as_pinned(tx, row) | request.form.to_dict()
    return render_template(
        "forks/checkpoint.html",
        overview=admin.overview(row),
        saved=saved,
        latest=row.checkpoint_id,
        dialogue=dialogue,
        typed=typed,
        refusal=refusal,
        nonce=secrets.token_hex(8),
    )
