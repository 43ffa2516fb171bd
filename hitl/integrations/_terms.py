"""The options that every adapter takes, and what they make of a tool call."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any, Generic, TypeVar

from hitl import limits
from hitl.client import errors
from hitl.client._gate import ToolUse
from hitl.schemas.requests import ID_PATTERN

Context = TypeVar("Context")

_log = logging.getLogger("hitl.client")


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
        self._unchecked = {*self._risk_tiers, *self._sensitive}

    def check_names(self, tools: Collection[str]) -> None:
        """Only a warning, and only once: one gate may serve several sets of tools."""
        named, self._unchecked = self._unchecked, set()
        for name in sorted(named - set(tools)):
            meant = "".join(
                f" Did you mean {each!r}?" for each in get_close_matches(name, tools, 1)
            )
            _log.warning(
                "A tier or a mask is set for %r, and there is no such tool.%s", name, meant
            )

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
