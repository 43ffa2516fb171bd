"""Checkpoints and audit events."""

from typing import Any

import sqlalchemy as sa

from hitl import audit
from hitl.records.forks import with_admins
from hitl.schemas.enums import WorkflowStatus
from hitl.schemas.resources import AuditEvent, Checkpoint, FullCheckpoint, Page, Tokens
from hitl.store.tables import AuditEventRow, CallRow, CheckpointRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.views.conversation import get_messages
from hitl.views.paging import PageRequest, matching, require
from hitl.views.workflows import calls_of, workflow_row


def list_checkpoints(
    tx: Tx,
    tenant: str,
    workflow_id: str,
    window: PageRequest,
    *,
    status: WorkflowStatus | None = None,
) -> Page[Checkpoint]:
    workflow = workflow_row(tx, tenant, workflow_id)
    chosen = sa.select(CheckpointRow).filter_by(workflow_key=workflow.key)
    if status:
        chosen = chosen.filter_by(status=status)
    rows, cursor = window.read(tx, chosen, CheckpointRow.checkpoint_id, newest_first=False)
    return Page(items=[Checkpoint(**each) for each in _fields(tx, workflow, rows)], next=cursor)


def get_checkpoint(tx: Tx, tenant: str, workflow_id: str, checkpoint_id: int) -> FullCheckpoint:
    workflow = workflow_row(tx, tenant, workflow_id)
    chosen = sa.select(CheckpointRow).filter_by(
        workflow_key=workflow.key, checkpoint_id=checkpoint_id
    )
    row = require(tx, chosen, f"checkpoint {checkpoint_id} of workflow {workflow_id}")
    messages = with_admins(workflow, get_messages(tx, workflow, row.message_count))
    return FullCheckpoint(**_fields(tx, workflow, [row])[0], messages=messages)


def list_audit_events(
    tx: Tx,
    tenant: str,
    window: PageRequest,
    *,
    workflow_id: str | None = None,
    call_id: str | None = None,
    approval_id: str | None = None,
) -> Page[AuditEvent]:
    chosen = matching(
        AuditEventRow, tenant, workflow_id=workflow_id, call_id=call_id, approval_id=approval_id
    )
    rows, cursor = window.read(tx, chosen, AuditEventRow.seq, newest_first=False)
    return Page(items=audit.load_values(tx, rows), next=cursor)


def _fields(tx: Tx, workflow: WorkflowRow, rows: list[CheckpointRow]) -> list[dict[str, Any]]:
    asked_for = tx.all(
        sa.select(CallRow)
        .where(CallRow.workflow_key == workflow.key)
        .where(CallRow.checkpoint_id.in_([row.checkpoint_id for row in rows]))
        .order_by(CallRow.seq)
    )
    calls = list(zip(asked_for, calls_of(tx, asked_for), strict=True))
    return [
        {
            "workflow_id": workflow.workflow_id,
            "tenant": workflow.tenant,
            "checkpoint_id": row.checkpoint_id,
            "status": row.status,
            "created_at": row.created_at,
            "pending_tool_calls": [
                call for asked, call in calls if asked.checkpoint_id == row.checkpoint_id
            ],
            "cumulative_tokens": Tokens(input=row.input_tokens, output=row.output_tokens),
        }
        for row in rows
    ]
