"""The workflows of the tenants that one person administers."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from hitl import audit, masks
from hitl.audit import Event
from hitl.errors import NotFound
from hitl.schemas.enums import WorkflowStatus
from hitl.schemas.resources import AuditEvent, Page
from hitl.store.tables import AuditEventRow, CallRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.views import search as search_views
from hitl.views.access import Viewer
from hitl.views.inbox import PAGE
from hitl.views.paging import PageRequest, matching

_BOOKKEEPING = (
    Event.CHECKPOINT_SAVED,
    Event.WORKFLOW_PAUSED,
    Event.WORKFLOW_RESUMED,
    Event.CALL_STARTED,
    Event.APPROVAL_PREVIEWED,
    Event.APPROVAL_REMINDED,
    Event.RESOLUTION_REMINDED,
)


@dataclass(frozen=True)
class Overview:
    tenant: str
    workflow_id: str
    agent: str | None
    external: bool
    status: WorkflowStatus
    request: str
    requested_by: str | None
    created_at: datetime


def workflows(
    tx: Tx, viewer: Viewer, *, status: WorkflowStatus | None, search: str, page: int
) -> tuple[list[Overview], bool]:
    """A page of them, newest first, and whether there are more."""
    table = WorkflowRow
    chosen = sa.select(table).where(viewer.administers(table))
    if status:
        chosen = chosen.where(table.status == status)
    if search.strip():
        texts = table.workflow_id, table.tenant, table.agent, table.requested_by
        chosen = chosen.where(search_views.having_words(search, *texts, search_views.request()))
    rows = tx.all(chosen.order_by(table.key.desc()).offset((page - 1) * PAGE).limit(PAGE + 1))
    return [overview(row) for row in rows[:PAGE]], len(rows) > PAGE


def workflow_row(tx: Tx, viewer: Viewer, tenant: str, workflow_id: str) -> WorkflowRow:
    chosen = matching(WorkflowRow, tenant, workflow_id=workflow_id)
    row = tx.first(chosen.where(viewer.administers(WorkflowRow)))
    if row is None:
        raise NotFound
    return row


def timeline(
    tx: Tx,
    workflow: WorkflowRow,
    window: PageRequest,
    *,
    bookkeeping: bool,
    call_id: str | None = None,
) -> Page[AuditEvent]:
    """The latest events, oldest first. `next` leads to earlier ones."""
    chosen = matching(
        AuditEventRow, workflow.tenant, workflow_id=workflow.workflow_id, call_id=call_id
    )
    if not bookkeeping:
        chosen = chosen.where(AuditEventRow.event.not_in(_BOOKKEEPING))
    rows, cursor = window.read(tx, chosen, AuditEventRow.seq, newest_first=True)
    return Page(items=audit.load_values(tx, rows[::-1]), next=cursor)


def tools(tx: Tx, events: list[AuditEvent]) -> dict[str, str]:
    """By call, for those that the events are about."""
    named = sa.select(CallRow.call_id, CallRow.tool)
    return dict(tx.execute(named.where(CallRow.call_id.in_({e.call_id for e in events}))).all())


def resolutions(tx: Tx, workflow: WorkflowRow) -> dict[str, str]:
    """The id of each call's present resolution."""
    asked = sa.select(CallRow.call_id, CallRow.resolution_id).filter_by(workflow_key=workflow.key)
    return {call_id: review_id for call_id, review_id in tx.execute(asked) if review_id}


def overview(row: WorkflowRow) -> Overview:
    request = masks.scrub(row.request, row.secrets)
    return Overview(
        row.tenant,
        row.workflow_id,
        row.agent,
        row.external,
        row.status,
        request,
        row.requested_by,
        row.created_at,
    )
