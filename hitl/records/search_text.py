"""Builds the text that the inbox searches in an approval. Storing it halves a search's time."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from hitl import masks
from hitl.policy import RuleMatch
from hitl.previews import summarize_short_params
from hitl.store.tables import ApprovalRow, CallRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import to_json


def names(call: CallRow, rules: Iterable[RuleMatch]) -> str:
    """Returns a call's tenant, tool, requester and rules, without the values that rules quote."""
    about_rules = (text for rule in rules for text in rule.for_audit().values())
    return to_json([call.tenant, call.tool, call.requested_by or "", *about_rules]).lower()


def terms(call: CallRow, params: dict[str, Any]) -> str:
    """Returns a call's agent, the summary of its params, and the params that are not sensitive."""
    shown = {name: value for name, value in params.items() if name not in call.sensitive}
    summary = summarize_short_params(masks.mask_params(params, call.sensitive))
    return to_json([call.agent or "", summary, shown]).lower()


def prose(workflow: WorkflowRow, call: CallRow, preview: dict[str, Any] | None) -> str:
    """Returns a call's free text, masked as its page shows it, so a search reveals no more."""
    metadata = masks.mask_params(call.labels, call.sensitive)
    texts = [workflow.request, preview["summary"] if preview else ""]
    texts += filter(None, [call.target, call.latest_message, metadata])
    return to_json(masks.scrub(texts, workflow.secrets)).lower()


def forget_prose(tx: Tx, workflow: WorkflowRow) -> None:
    """Empties the free text of a workflow's approvals, since it may quote a new secret."""
    approvals = sa.update(ApprovalRow).where(ApprovalRow.workflow_key == workflow.key)
    tx.execute(approvals.values(search_prose=""))
