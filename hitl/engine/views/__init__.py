"""Reads, as the API's resources. Each names its tenant."""

from hitl.engine.views.approvals import approval, approvals, approvals_of
from hitl.engine.views.conversation import conversation
from hitl.engine.views.forks import divergence
from hitl.engine.views.history import audit_events, checkpoint, checkpoints
from hitl.engine.views.paging import Window
from hitl.engine.views.workflows import (
    call,
    call_progress,
    calls,
    workflow,
    workflow_progress,
    workflow_row,
    workflows,
)

__all__ = [
    "Window",
    "approval",
    "approvals",
    "approvals_of",
    "audit_events",
    "call",
    "call_progress",
    "calls",
    "checkpoint",
    "checkpoints",
    "conversation",
    "divergence",
    "workflow",
    "workflow_progress",
    "workflow_row",
    "workflows",
]
