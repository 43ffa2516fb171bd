"""Defines `App`, the registry of a developer's tools and agents."""

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, chdir, nullcontext
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from hitl.app.tool import AnyTool, P, R, Tool
from hitl.errors import DefinitionError
from hitl.schemas.requests import Id, validation_problems

DEFAULT_MODEL = "claude-sonnet-5-6"

# A number of three or more digits after the major version is a date, not a minor version.
_MODEL_VERSION = re.compile(r"claude-[a-z]+-(?P<major>\d+)(?:-(?P<minor>\d{1,2})(?!\d))?")
_FIRST_WITH_ADAPTIVE_THINKING = (4, 6)


class Agent(BaseModel):
    """The settings for an agent's requests to the model. A workflow stores a copy at its start."""

    model_config = ConfigDict(frozen=True, str_min_length=1)

    name: Id
    model: str
    system: str | None
    tools: list[dict[str, Any]]
    max_turns: PositiveInt
    max_tokens: PositiveInt
    token_budget: PositiveInt | None
    batch: bool = False
    thinking: dict[str, Any] | None = None
    """The `thinking` parameter of the Messages API. Workflows from release 0.1.0 have none."""

    @property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.tools]


class App:
    """Holds your tools and agents. Create one, and set `HITL_APP` to it as `module:attribute`."""

    def __init__(self) -> None:
        self.tools: dict[str, AnyTool] = {}
        self.agents: dict[str, Agent] = {}
        self._working_directory: Path | None = None

    def tool(
        self,
        _undecorated: None = None,
        /,
        *,
        risk_tier: str | None = None,
        idempotent: bool = False,
        independent: bool = False,
        timeout: float = 25,
        sensitive: Iterable[str] = (),
        sensitive_result: Iterable[str] | bool = False,
    ) -> Callable[[Callable[P, R]], Tool[P, R]]:
        """Returns a decorator that registers a function, sync or async, as a tool.

        The model sees the function's signature as the schema and its docstring as the description.

        Args:
            risk_tier: Required. "low" is for read-only tools; "medium" runs unless a policy rule
                matches; "high" always needs approval; "critical" also needs a written reason.
            idempotent: True if running the tool twice with one `idempotency_key` is harmless.
                An attempt that leaves no result may then be retried.
            independent: True if a call neither waits for nor skips the other independent calls
                of its turn. Rejecting one of ten such calls then lets the other nine run.
            timeout: The seconds after which the tool is killed, leaving its outcome unknown.
            sensitive: The names of the params to mask wherever people read them.
            sensitive_result: The keys of the result to mask, or True to mask the whole result.
        """
        if _undecorated is not None:
            raise DefinitionError(
                f"Tool `{getattr(_undecorated, '__name__', _undecorated)}`: "
                'give it a tier by name, like @app.tool(risk_tier="high").'
            )

        def register(function: Callable[P, R]) -> Tool[P, R]:
            tool = Tool(
                function,
                risk_tier=risk_tier,
                idempotent=idempotent,
                independent=independent,
                timeout=timeout,
                sensitive=sensitive,
                sensitive_result=sensitive_result,
            )
            if tool.name in self.tools:
                raise DefinitionError(f"Tool `{tool.name}` is defined twice. Rename one.")
            self.tools[tool.name] = tool
            return tool

        return register

    def agent(
        self,
        name: str,
        *,
        system: str = "",
        tools: Iterable[Callable[..., Any]] = (),
        model: str = DEFAULT_MODEL,
        max_turns: int = 50,
        max_tokens: int = 16_000,
        token_budget: int | None = None,
        batch: bool = False,
    ) -> None:
        """Defines an agent that workflows can be started with.

        Args:
            system: The system prompt.
            tools: The functions that the agent may call, each decorated with this app's `tool`.
            max_turns: The most model replies for each user message.
            max_tokens: The most tokens in one reply, including thinking.
            token_budget: The most input and output tokens for a whole workflow.
            batch: True to use the Message Batches API: half the price, but up to a day per turn.
        """
        if name in self.agents:
            raise DefinitionError(f"Agent `{name}` is defined twice. Rename one.")
        by_name = {tool.name: tool for tool in (self._require_tool(name, each) for each in tools)}
        try:
            self.agents[name] = Agent(
                name=name,
                model=model,
                system=system or None,
                tools=[tool.definition for tool in by_name.values()],
                max_turns=max_turns,
                max_tokens=max_tokens,
                token_budget=token_budget,
                batch=batch,
                thinking=thinking_config(str(model)),
            )
        except ValidationError as error:
            path, problem = validation_problems(error, whole=name).popitem()
            raise DefinitionError(f"Agent `{name}`: `{path}`: {problem}.") from None

    def handles_secrets(self, agent: Agent) -> bool:
        """Returns whether any of the agent's tools has a sensitive param or result."""
        tools = (self.tools[name] for name in agent.tool_names if name in self.tools)
        return any(tool.sensitive or tool.sensitive_result for tool in tools)

    def set_working_directory(self, directory: Path) -> None:
        self._working_directory = directory

    def in_working_directory(self) -> AbstractContextManager[object]:
        """Enters the directory that the app's module changed to on import, if there is one."""
        return chdir(self._working_directory) if self._working_directory else nullcontext()

    def _require_tool(self, agent: str, function: Callable[..., Any]) -> AnyTool:
        if isinstance(function, Tool) and self.tools.get(function.name) is function:
            return function
        raise DefinitionError(
            f"Agent `{agent}`: `{getattr(function, '__name__', function)}` is not a tool of this "
            "app. Decorate it with @app.tool(risk_tier=...), and list the function itself."
        )


def thinking_config(model: str) -> dict[str, Any] | None:
    """Returns the `thinking` parameter that shows reasoning, or None if the model may reject it."""
    match = _MODEL_VERSION.search(model)
    if match and (int(match["major"]), int(match["minor"] or 0)) >= _FIRST_WITH_ADAPTIVE_THINKING:
        return {"type": "adaptive", "display": "summarized"}
    return None
