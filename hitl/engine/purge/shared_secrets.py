"""Takes a purged fork's secrets back from the relatives that it shared them with."""

import sqlalchemy as sa

from hitl import masks
from hitl.records import forks, workflows
from hitl.records.transcripts import Transcript
from hitl.store.database import Database
from hitl.store.tables import (
    ApprovalRow,
    AuditEventRow,
    AuditValuesRow,
    CallRow,
    DecisionRow,
    QueuedInputRow,
    WorkflowRow,
)
from hitl.store.transaction import Tx
from hitl.text import to_json


def forget_secrets(database: Database, fork: WorkflowRow) -> None:
    """A secret that some relative's own contents hold must stay, or it would be unmasked there."""
    unneeded = set(fork.secrets) - masks.MARKERS
    if not unneeded:
        return
    with database.transaction() as tx:
        relatives = forks.family_of(tx, fork.key)
    for relative in relatives:
        with database.snapshot() as tx:
            contents = _contents(tx, relative)
        unneeded -= masks.secrets_found_in(contents, unneeded)
    for relative in relatives if unneeded else ():
        with database.transaction() as tx:
            if now := workflows.lock(tx, workflows.by_key(relative.key)):
                kept = [each for each in now.secrets if each not in unneeded]
                workflows.change(tx, now, secrets=kept)


def _contents(tx: Tx, workflow: WorkflowRow) -> str:
    """Everything that a read of it could show, unmasked."""
    key = workflow.key
    queries: list[sa.Select[*tuple[object, ...]]] = [
        sa.select(QueuedInputRow.text).filter_by(workflow_key=key),
        sa.select(CallRow.params, CallRow.result, CallRow.reason, CallRow.traceback).filter_by(
            workflow_key=key
        ),
        sa.select(ApprovalRow.params, ApprovalRow.preview, ApprovalRow.baseline).filter_by(
            workflow_key=key
        ),
        sa.select(DecisionRow.reason).join(ApprovalRow).filter_by(workflow_key=key),
        sa.select(AuditEventRow.data, AuditValuesRow.content)
        .filter_by(tenant=workflow.tenant, workflow_id=workflow.workflow_id)
        .outerjoin(AuditValuesRow, AuditValuesRow.digest == AuditEventRow.values_digest),
    ]
    rows = [list(row) for query in queries for row in tx.execute(query)]
    prompt = workflows.pinned_agent(tx, workflow).system
    return to_json([workflow.request, prompt, Transcript.load(tx, key).messages, rows])
