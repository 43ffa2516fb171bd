"""Reads checkpoints and audit events as the API's resources."""

from typing import Any

import sqlalchemy as sa

from hitl import audit
from hitl.records.forks import mark_admin_inputs
from hitl.schemas.enums import WorkflowStatus
from hitl.schemas.resources import AuditEvent, Checkpoint, FullCheckpoint, Page, Tokens
from hitl.store.tables import AuditEventRow, CallRow, CheckpointRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.views.conversation import get_messages
from hitl.views.masking import Masker, V
from hitl.views.paging import PageRequest, matching, require
from hitl.views.workflows import calls_of, workflow_row


def list_checkpoints(
    tx: Tx,
    tenant: str,
    workflow_id: str,
    page: PageRequest,
    *,
    status: WorkflowStatus | None = None,
) -> Page[Checkpoint]:
    workflow = workflow_row(tx, tenant, workflow_id)
    query = sa.select(CheckpointRow).filter_by(workflow_key=workflow.key)
    if status:
        query = query.filter_by(status=status)
    rows, cursor = page.read(tx, query, CheckpointRow.checkpoint_id, newest_first=False)
    return Page(items=_build_checkpoints(tx, Checkpoint, workflow, rows), next=cursor)


def get_checkpoint(tx: Tx, tenant: str, workflow_id: str, checkpoint_id: int) -> FullCheckpoint:
    workflow = workflow_row(tx, tenant, workflow_id)
    query = sa.select(CheckpointRow).filter_by(
        workflow_key=workflow.key, checkpoint_id=checkpoint_id
    )
    row = require(tx, query, f"checkpoint {checkpoint_id} of workflow {workflow_id}")
    messages = mark_admin_inputs(workflow, get_messages(tx, workflow, row.message_count))
    return _build_checkpoints(tx, FullCheckpoint, workflow, [row], messages=messages)[0]


def list_audit_events(
    tx: Tx,
    tenant: str,
    page: PageRequest,
    *,
    workflow_id: str | None = None,
    call_id: str | None = None,
    approval_id: str | None = None,
) -> Page[AuditEvent]:
    query = matching(
        AuditEventRow, tenant, workflow_id=workflow_id, call_id=call_id, approval_id=approval_id
    )
    rows, cursor = page.read(tx, query, AuditEventRow.seq, newest_first=False)
    return Page(items=audit.load_values(tx, rows), next=cursor)


def _build_checkpoints(
    tx: Tx, view: type[V], workflow: WorkflowRow, rows: list[CheckpointRow], **values: Any
) -> list[V]:
    call_rows = tx.all(
        sa.select(CallRow)
        .where(CallRow.workflow_key == workflow.key)
        .where(CallRow.checkpoint_id.in_([row.checkpoint_id for row in rows]))
        .order_by(CallRow.seq)
    )
    calls = list(zip(call_rows, calls_of(tx, call_rows), strict=True))
    return [
        Masker(workflow.secrets).build(
            view,
            row,
            workflow_id=workflow.workflow_id,
            tenant=workflow.tenant,
            pending_tool_calls=[
                call for stored, call in calls if stored.checkpoint_id == row.checkpoint_id
            ],
            cumulative_tokens=Tokens(input=row.input_tokens, output=row.output_tokens),
            **values,
        )
        for row in rows
    ]
