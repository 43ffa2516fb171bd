"""The options that every adapter takes, and what they make of a tool call."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from hitl import limits
from hitl.client import _binding, errors
from hitl.client._binding import Binding
from hitl.client._names import as_id
from hitl.client._visit import ToolUse
from hitl.schemas.enums import RiskTier
from hitl.schemas.requests import ID_PATTERN
from hitl.text import suggest, with_full_stop

Context = TypeVar("Context")
Metadata = Mapping[str, Any] | None


class Background(NamedTuple):
    """What a framework knows of why a call is made."""

    agent: str | None = None
    user_messages: Sequence[str] = ()
    """Oldest first."""
    reasoning: str | None = None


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
        target: str | Callable[[Context], str] | None,
        schemas: Collection[str] = (),
        *,
        agent: str | Callable[[Context], str | None] | None = None,
        metadata: Metadata | Callable[[Context], Metadata] = None,
    ) -> None:
        self._agent, self._metadata = agent, metadata
        self.ungated = _names("ungated", ungated)
        self._risk_tiers = dict(risk_tiers or {})
        self._sensitive = {
            tool: _names(f"sensitive[{tool!r}]", names) for tool, names in (sensitive or {}).items()
        }
        self._workflow_id, self._requested_by, self._timeout = workflow_id, requested_by, timeout
        self._target = target
        self._tools: set[str] = set()
        gated: dict[str, Collection[str]] = {
            "risk_tiers": self._risk_tiers,
            "sensitive": self._sensitive,
            "schemas": schemas,
        }
        self._options = {tool: option for option, tools in gated.items() for tool in tools}
        self._check_options()
        self._options |= dict.fromkeys(self.ungated, "ungated")

    @property
    def unmatched(self) -> list[str]:
        """The names in the options that are those of no tool seen so far."""
        return sorted(self._options.keys() - self._tools)

    def add_tools(self, tools: Iterable[str]) -> None:
        self._tools.update(tools)

    def check_names(self, tools: Iterable[str]) -> None:
        """Refuses an option that names none of these tools, nor any seen before."""
        self.add_tools(tools)
        if unmatched := self.unmatched:
            raise self.no_such_tool(unmatched[0], sorted(self._tools))

    def no_such_tool(self, name: str, tools: Iterable[str]) -> errors.ConfigError:
        problem = f"`{self._options[name]}` names {name!r}, and there is no such tool"
        return errors.ConfigError(with_full_stop(f"{problem}; {suggest(name, tools)}"))

    def use(
        self,
        context: Context,
        *,
        conversation: str,
        identity: object,
        tool: str,
        params: dict[str, Any],
        schema: dict[str, Any],
        background: Background,
        detect_target: Callable[[], Binding | None],
    ) -> ToolUse:
        """`identity` is the same in every replay of a call, and differs between calls."""
        named, asker, target = self._workflow_id, self._requested_by, self._target
        sensitive = self._sensitive.get(tool, [])
        known = [*schema.get("properties", ()), *params]
        if stray := [name for name in sensitive if name not in known]:
            problem = f"`sensitive` names {stray[0]!r}, no param of {tool!r}"
            advice = "" if "properties" in schema else " If it is optional, give the tool a schema."
            raise errors.ConfigError(
                with_full_stop(f"{problem}; {suggest(stray[0], known)}") + advice
            )

        def read_target() -> Binding | None:
            if target is None:
                return detect_target()
            return _binding.named(target(context) if callable(target) else target)

        agent = self._agent(context) if callable(self._agent) else self._agent
        messages = [text for text in background.user_messages if text.strip()]
        return ToolUse(
            workflow_id=as_id((named(context) if callable(named) else named) or conversation),
            tool_use_id=tool_use_id(conversation, identity),
            tool=tool,
            params=params,
            target=read_target(),
            read_target=read_target,
            schema=schema,
            agent=agent or _as_agent(background.agent or ""),
            metadata=self._metadata(context) if callable(self._metadata) else self._metadata,
            request=messages[0] if messages else None,
            latest_message=messages[-1] if messages[1:] else None,
            reasoning=background.reasoning or None,
            risk_tier=self._risk_tiers.get(tool),
            sensitive=sensitive,
            requested_by=asker(context) if callable(asker) else asker,
            timeout=self._timeout,
        )

    def _check_options(self) -> None:
        if self._target is not None and not callable(self._target):
            _binding.named(self._target)
        if isinstance(self._agent, str) and not re.fullmatch(ID_PATTERN, self._agent):
            example = _as_agent(self._agent) or "support"
            raise errors.ConfigError(
                f"`agent` takes letters, digits and any of `_.:@-`, like {example!r}."
            )
        for tool, tier in self._risk_tiers.items():
            if str(tier).upper() not in RiskTier.__members__:
                meant = suggest(str(tier), map(str.lower, RiskTier.__members__))
                raise errors.ConfigError(
                    with_full_stop(f"{tier!r}, for {tool!r}, is no tier; {meant}")
                )
        for tool in self.ungated:
            if option := self._options.get(tool):
                raise errors.ConfigError(
                    f"{tool!r} is in `ungated`, so `{option}` would do nothing. Take it out of one."
                )


def tool_use_id(conversation: str, identity: object) -> str:
    return _digest([conversation, identity])


def _as_agent(name: str) -> str | None:
    """A framework takes any text as an agent's name: "Support agent" becomes "Support-agent"."""
    words = re.findall(r"[A-Za-z0-9][A-Za-z0-9_.:@-]*", name)
    return "-".join(words)[: limits.ID_CHARS] or None


def _names(option: str, names: Collection[str]) -> list[str]:
    if isinstance(names, str):
        raise errors.ConfigError(f"`{option}` takes a list of names, like [{names!r}].")
    return list(names)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
