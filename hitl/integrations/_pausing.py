"""What the adapters share whose frameworks can save a run, and go on with it later."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, TypeVar

from hitl import limits
from hitl.client import errors
from hitl.client._gate import AlreadyRan, Blocked, Pending, Refused, ToolUse
from hitl.schemas.enums import CallStatus
from hitl.schemas.requests import ID_PATTERN

Context = TypeVar("Context")
Stop = Pending | Refused | AlreadyRan | Blocked

KEY = "hitl"
"""Marks the gate's pauses among an application's own."""

_THE_MODELS_FAULT = (errors.InvalidParams, errors.TooLarge)


class Terms(Generic[Context]):
    """The options of an adapter. `Context` is what its framework knows of a call."""

    def __init__(
        self,
        risk_tiers: Mapping[str, str] | None,
        sensitive: Mapping[str, Collection[str]] | None,
        ungated: Collection[str],
        workflow_id: str | Callable[[Context], str] | None,
        requested_by: str | Callable[[Context], str | None] | None,
        timeout: float | None,
    ) -> None:
        self.ungated = _names("ungated", ungated)
        self._risk_tiers = dict(risk_tiers or {})
        self._sensitive = {
            tool: _names(f"sensitive[{tool!r}]", names) for tool, names in (sensitive or {}).items()
        }
        self._workflow_id, self._requested_by, self._timeout = workflow_id, requested_by, timeout

    def use(
        self,
        context: Context,
        *,
        conversation: str,
        identity: object,
        tool: str,
        params: dict[str, Any],
        schema: dict[str, Any],
        reasoning: str | None,
    ) -> ToolUse:
        """`identity` is the same in every replay of a call, and differs between calls."""
        named, asker = self._workflow_id, self._requested_by
        sensitive = self._sensitive.get(tool, [])
        known = {*schema.get("properties", ()), *params}
        closed = "properties" in schema and not schema.get("additionalProperties")
        if closed and (typos := set(sensitive) - known):
            raise errors.ConfigError(f"`sensitive` names {min(typos)!r}, no param of {tool!r}.")
        return ToolUse(
            workflow_id=_as_id((named(context) if callable(named) else named) or conversation),
            tool_use_id=_digest([conversation, identity]),
            tool=tool,
            params=params,
            schema=schema,
            reasoning=reasoning or None,
            risk_tier=self._risk_tiers.get(tool),
            sensitive=[name for name in sensitive if name in known],
            requested_by=asker(context) if callable(asker) else asker,
            timeout=self._timeout,
        )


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


def _names(option: str, names: Collection[str]) -> list[str]:
    if isinstance(names, str):
        raise errors.ConfigError(f"`{option}` takes a list of names, like [{names!r}].")
    return list(names)


def _as_id(name: str) -> str:
    """A framework takes any text as the name of a conversation."""
    if re.fullmatch(ID_PATTERN, name):
        return name
    readable = "-".join(re.findall(r"[A-Za-z0-9]+", name))
    return f"{readable[: limits.ID_CHARS - 33]}-{_digest(name)}".lstrip("-")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
