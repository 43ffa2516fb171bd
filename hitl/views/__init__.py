"""Reads, as the API's resources. Each names its tenant."""

from hitl.views.approvals import approvals_of, get_approval, list_approvals
from hitl.views.conversation import get_messages
from hitl.views.forks import divergence
from hitl.views.history import get_checkpoint, list_audit_events, list_checkpoints
from hitl.views.paging import PageRequest
from hitl.views.workflows import (
    call_progress,
    get_call,
    get_workflow,
    list_calls,
    list_workflows,
    workflow_progress,
    workflow_row,
)

__all__ = [
    "PageRequest",
    "approvals_of",
    "call_progress",
    "divergence",
    "get_approval",
    "get_call",
    "get_checkpoint",
    "get_messages",
    "get_workflow",
    "list_approvals",
    "list_audit_events",
    "list_calls",
    "list_checkpoints",
    "list_workflows",
    "workflow_progress",
    "workflow_row",
]
