"""What the inbox's search reads of an approval. It is stored, since that halves a search's time."""

from typing import Any

import sqlalchemy as sa

from hitl import masks
from hitl.store.tables import ApprovalRow, CallRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import to_json


def terms(call: CallRow, params: dict[str, Any]) -> str:
    shown = {name: value for name, value in params.items() if name not in call.sensitive}
    names = call.call_id, call.workflow_id, call.tenant, call.tool, call.requested_by, call.agent
    return to_json([*filter(None, names), shown]).lower()


def prose(workflow: WorkflowRow, call: CallRow, preview: dict[str, Any] | None) -> str:
    """Where a secret may be echoed there is none, or results would spell out a masked value."""
    texts = [workflow.request, preview["summary"] if preview else ""]
    texts += filter(
        None, [call.target, call.latest_message, masks.mask_params(call.labels, call.sensitive)]
    )
    if masks.has_secret_values(workflow.secrets):
        return ""
    return to_json(masks.scrub(texts, workflow.secrets)).lower()


def forget_prose(tx: Tx, workflow: WorkflowRow) -> None:
    theirs = sa.update(ApprovalRow).where(ApprovalRow.workflow_key == workflow.key)
    tx.execute(theirs.values(search_prose=""))
