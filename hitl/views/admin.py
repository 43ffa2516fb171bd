"""Reads the workflows of the tenants that a person administers, for the inbox's admin pages."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from hitl import audit
from hitl.audit import Event
from hitl.errors import NotFound
from hitl.schemas.enums import WorkflowStatus
from hitl.schemas.masking import Verbatim
from hitl.schemas.resources import AuditEvent, Page
from hitl.store.tables import AuditEventRow, CallRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.views.access import Viewer
from hitl.views.conversation import Dialogue, dialogue_of
from hitl.views.inbox import PAGE
from hitl.views.masking import Masker, View
from hitl.views.paging import PageRequest, matching
from hitl.views.search import contains_words, searchable_request
from hitl.views.workflows import workflow_row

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
class Overview(View):
    """A workflow that the viewer administers. Functions that take one need no access check."""

    key: int
    tenant: Verbatim[str]
    workflow_id: Verbatim[str]
    agent: Verbatim[str | None]
    model: Verbatim[str | None]
    trace_id: Verbatim[str]
    external: bool
    status: WorkflowStatus
    checkpoint_id: int
    request: str
    requested_by: Verbatim[str | None]
    created_at: datetime
    purged_at: datetime | None


def workflows(
    tx: Tx, viewer: Viewer, *, status: WorkflowStatus | None, search: str, page: int
) -> tuple[list[Overview], bool]:
    """Returns a page of workflows, newest first, and whether there are more."""
    table = WorkflowRow
    query = sa.select(table).where(viewer.administers(table))
    if status:
        query = query.where(table.status == status)
    if search.strip():
        texts = table.workflow_id, table.tenant, table.agent, table.requested_by
        query = query.where(contains_words(search, *texts, searchable_request()))
    rows = tx.all(query.order_by(table.key.desc()).offset((page - 1) * PAGE).limit(PAGE + 1))
    return [Masker(row.secrets).build(Overview, row) for row in rows[:PAGE]], len(rows) > PAGE


def get_overview(tx: Tx, viewer: Viewer, tenant: str, workflow_id: str) -> Overview:
    """Returns a workflow's overview, or raises `NotFound` unless the viewer administers it."""
    query = matching(WorkflowRow, tenant, workflow_id=workflow_id)
    if (row := tx.first(query.where(viewer.administers(WorkflowRow)))) is None:
        raise NotFound
    return Masker(row.secrets).build(Overview, row)


def dialogue(tx: Tx, overview: Overview, *, whole: bool, count: int | None = None) -> Dialogue:
    row = workflow_row(tx, overview.tenant, overview.workflow_id)
    return dialogue_of(tx, row, whole=whole, count=count)


def timeline(
    tx: Tx, overview: Overview, page: PageRequest, *, bookkeeping: bool, call_id: str | None = None
) -> Page[AuditEvent]:
    """Returns a workflow's latest events, oldest first. The next page has earlier ones."""
    query = matching(
        AuditEventRow, overview.tenant, workflow_id=overview.workflow_id, call_id=call_id
    )
    if not bookkeeping:
        query = query.where(AuditEventRow.event.not_in(_BOOKKEEPING))
    rows, cursor = page.read(tx, query, AuditEventRow.seq, newest_first=True)
    return Page(items=audit.load_values(tx, rows[::-1]), next=cursor)


def tools(tx: Tx, events: list[AuditEvent]) -> dict[str, str]:
    """Returns the tool of each call that the events are about, by call id."""
    query = sa.select(CallRow.call_id, CallRow.tool)
    return dict(tx.execute(query.where(CallRow.call_id.in_({e.call_id for e in events}))).all())


def resolutions(tx: Tx, overview: Overview) -> dict[str, str]:
    """Returns the id of each call's current resolution, by call id."""
    query = sa.select(CallRow.call_id, CallRow.resolution_id).filter_by(workflow_key=overview.key)
    return {call_id: review_id for call_id, review_id in tx.execute(query) if review_id}
