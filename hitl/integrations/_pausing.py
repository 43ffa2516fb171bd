"""What the adapters share whose frameworks can save a run, and go on with it later."""

from typing import Any

from hitl.client import errors
from hitl.client._stops import AlreadyRan, Blocked, Pending, Refused
from hitl.client._visit import ToolUse
from hitl.schemas.enums import CallStatus

Stop = Pending | Refused | AlreadyRan | Blocked

KEY = "hitl"
"""Marks the gate's pauses among an application's own."""

_THE_MODELS_FAULT = (errors.InvalidParams, errors.TooLarge)


def awaited(use: ToolUse, stop: Stop) -> dict[str, Any] | None:
    """What the run must pause for, or None if the model can be told how the call ended."""
    call = {"workflow_id": use.workflow_id, "tool": use.tool}
    match stop:
        case Pending():
            return call | {
                "call_id": stop.call_id,
                "status": (CallStatus.READY if stop.hold else CallStatus.WAITING).value,
                "approval_id": stop.approval_id,
                "approval_url": stop.approval_url,
            }
        case AlreadyRan() if stop.call.status in (CallStatus.STARTED, CallStatus.UNKNOWN):
            return call | {
                "call_id": stop.call.call_id,
                "status": stop.call.status.value,
                "approval_id": None,
                "approval_url": None,
            }
    return None


def fault(use: ToolUse, stop: Stop) -> errors.HitlError | None:
    """What must stop the run. A model told of it would go on, and strand an approved call."""
    if not isinstance(stop, Blocked) or isinstance(stop.error, _THE_MODELS_FAULT):
        return None
    stop.error.add_note(f"The approval gate could not clear {use.tool!r}, so it was not run.")
    return stop.error
