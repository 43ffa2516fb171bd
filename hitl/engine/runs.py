"""What a tools slot is asked to run."""

import time
from dataclasses import dataclass
from typing import Any

from hitl.app import AnyTool, Part, ToolContext
from hitl.store.tables import CallRow, WorkflowRow

# Linux's monotonic clock stands still while the machine sleeps.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    return time.clock_gettime(_CLOCK)


@dataclass(frozen=True)
class Run:
    """One run of a tool, or of one of its hooks."""

    tool: str
    params: dict[str, Any]
    context: ToolContext
    attempt: int
    timeout: float
    deadline: float
    """By `uptime`, and never later than the database's deadline."""
    part: Part = Part.TOOL
    traceparent: str | None = None


def run_of(workflow: WorkflowRow, call: CallRow, tool: AnyTool, part: Part) -> Run:
    context = ToolContext(
        idempotency_key=call.idempotency_key,
        workflow_id=workflow.workflow_id,
        call_id=call.call_id,
        tenant=workflow.tenant,
        requested_by=workflow.requested_by,
        metadata=workflow.labels,
    )
    attempt = call.attempt if part is Part.RECONCILE else call.attempt + 1
    timeout = tool.timeout_of(part)
    return Run(tool.name, call.params, context, attempt, timeout, uptime() + timeout, part)
