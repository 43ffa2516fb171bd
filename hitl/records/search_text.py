"""Builds the text that the inbox searches in an approval. Storing it halves a search's time."""

from typing import Any

import sqlalchemy as sa

from hitl import masks
from hitl.store.tables import ApprovalRow, CallRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import to_json


def terms(call: CallRow, params: dict[str, Any]) -> str:
    """Returns a call's ids and names, and the params that are not sensitive."""
    shown = {name: value for name, value in params.items() if name not in call.sensitive}
    names = call.call_id, call.workflow_id, call.tenant, call.tool, call.requested_by, call.agent
    return to_json([*filter(None, names), shown]).lower()


def prose(workflow: WorkflowRow, call: CallRow, preview: dict[str, Any] | None) -> str:
    """Returns a call's free text, or "" if it may quote a secret that a search could reveal."""
    if masks.has_secret_values(workflow.secrets):
        return ""
    metadata = masks.mask_params(call.labels, call.sensitive)
    texts = [workflow.request, preview["summary"] if preview else ""]
    texts += filter(None, [call.target, call.latest_message, metadata])
    return to_json(masks.scrub(texts, workflow.secrets)).lower()


def forget_prose(tx: Tx, workflow: WorkflowRow) -> None:
    approvals = sa.update(ApprovalRow).where(ApprovalRow.workflow_key == workflow.key)
    tx.execute(approvals.values(search_prose=""))
