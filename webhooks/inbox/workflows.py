"""The admins' pages."""

from typing import Annotated, Literal

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import Field

from hitl.calls import records as calls
from hitl.engine import lifecycle, views
from hitl.engine.views import dialogue, lineage, oversight
from hitl.errors import Conflict, Forbidden, NotFound
from hitl.schemas.enums import WorkflowStatus

from ..service import service
from .access import signed_in
from .reading import Query, actor, as_visitor

_EVENTS = 100
_ACTIONS = {"cancel": lifecycle.cancel, "retry": lifecycle.retry}

blueprint = Blueprint("admin", __name__, url_prefix="/workflows")


class Filters(Query, frozen=True):
    status: WorkflowStatus | None = None


class Timeline(Query, frozen=True):
    before: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    events: Literal["all"] | None = None


@blueprint.get("")
@signed_in
def index() -> ResponseReturnValue:
    query = Filters.read()
    with as_visitor() as (tx, viewer):
        if not viewer.is_admin:
            raise Forbidden("Workflows are for the people under `admins` in the policy.")
        found, has_more = oversight.workflows(
            tx, viewer, status=query.status, search=query.q, page=query.page
        )
    return render_template(
        "workflows.html", query=query, workflows=found, has_more=has_more, statuses=WorkflowStatus
    )


@blueprint.get("/<tenant>/<workflow_id>")
@signed_in
def show(tenant: str, workflow_id: str) -> ResponseReturnValue:
    return _render(tenant, workflow_id)


@blueprint.get("/<tenant>/<workflow_id>/calls/<call_id>")
@signed_in
def story(tenant: str, workflow_id: str, call_id: str) -> ResponseReturnValue:
    query = Timeline.read()
    window = views.Window(query.before, _EVENTS)
    with as_visitor() as (tx, viewer):
        row = oversight.workflow_row(tx, viewer, tenant, workflow_id)
        call = views.call(tx, tenant, call_id)
        if call.workflow_id != workflow_id:
            raise NotFound
        timeline = oversight.timeline(tx, row, window, bookkeeping=True, call_id=call_id)
        facts: dict[str, object] = {"requested_by": calls.get(tx, call_id).requested_by}
    facts |= {"model": row.model, "trace_id": row.trace_id, "purged_at": row.purged_at}
    return render_template("story.html", call=call, timeline=timeline, query=query, **facts)


@blueprint.post("/<tenant>/<workflow_id>/<any(cancel, retry):action>")
@signed_in
def act(tenant: str, workflow_id: str, action: str) -> ResponseReturnValue:
    with as_visitor() as (tx, viewer):
        oversight.workflow_row(tx, viewer, tenant, workflow_id)
    try:
        _ACTIONS[action](service().engine, tenant, workflow_id, actor())
    except Conflict as refusal:
        return _render(tenant, workflow_id, refusal=str(refusal)), 409
    return redirect(url_for(".show", tenant=tenant, workflow_id=workflow_id), 303)


def _render(tenant: str, workflow_id: str, refusal: str | None = None) -> str:
    query = Timeline.read()
    window = views.Window(query.before, _EVENTS)
    with as_visitor() as (tx, viewer):
        row = oversight.workflow_row(tx, viewer, tenant, workflow_id)
        workflow = views.workflow(tx, tenant, workflow_id)
        timeline = oversight.timeline(tx, row, window, bookkeeping=bool(query.events))
        parts = {
            "workflow": workflow,
            "tools": oversight.tools(tx, timeline.items),
            "resolutions": oversight.resolutions(tx, row),
            "lineage": lineage.of(tx, row),
            "query": query,
            "timeline": timeline,
            "trace_id": row.trace_id,
            "model": row.model,
            "dialogue": dialogue.of(tx, row, whole="whole" in request.args),
        }
    return render_template(
        "workflow.html", overview=oversight.overview(row), refusal=refusal, **parts
    )
