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

# A longer number after the major version is a date.
_VERSION = re.compile(r"claude-[a-z]+-(?P<major>\d+)(?:-(?P<minor>\d{1,2})(?!\d))?")
_FIRST_WITH_ADAPTIVE_THINKING = (4, 6)


class Agent(BaseModel):
    """Everything that shapes a request to the model. Each workflow pins it at its start."""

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
    """The request's `thinking`. Workflows that release 0.1.0 pinned have none."""

    @property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.tools]


def thinking_config(model: str) -> dict[str, Any] | None:
    """Returns the `thinking` that shows a model's reasoning, or None if it might be refused."""
    found = _VERSION.search(model)
    if found and (int(found["major"]), int(found["minor"] or 0)) >= _FIRST_WITH_ADAPTIVE_THINKING:
        return {"type": "adaptive", "display": "summarized"}
    return None


class App:
    """Your tools and agents. `HITL_APP` tells every process where to find it."""

    def __init__(self) -> None:
        self.tools: dict[str, AnyTool] = {}
        self.agents: dict[str, Agent] = {}
        self._directory: Path | None = None

    def tool(
        self,
        _undecorated: None = None,
        /,
        *,
        risk_tier: str | None = None,
        idempotent: bool = False,
        timeout: float = 25,
        sensitive: Iterable[str] = (),
        sensitive_result: Iterable[str] | bool = False,
    ) -> Callable[[Callable[P, R]], Tool[P, R]]:
        """Makes a function a tool: its signature is the schema, its docstring the description.

        Args:
            risk_tier: Required. "low" is read-only; "medium" runs unless a rule matches;
                "high" always asks; "critical" also needs a written reason.
            idempotent: Running it twice with one `idempotency_key` is harmless, so an attempt
                that leaves no result may be retried.
            timeout: Seconds after which it is killed, and its outcome is unknown.
            sensitive: The names of params to mask wherever people read them.
            sensitive_result: The keys of its result to mask likewise, or True for all of it.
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
            max_turns: Model replies allowed for each user message.
            max_tokens: The length of one reply, thinking included.
            token_budget: Input and output tokens allowed for a whole workflow.
            batch: Ask through the Message Batches API: half the price, and up to a day a turn.
        """
        if name in self.agents:
            raise DefinitionError(f"Agent `{name}` is defined twice. Rename one.")
        chosen = {tool.name: tool for tool in (self._registered(name, each) for each in tools)}
        try:
            self.agents[name] = Agent(
                name=name,
                model=model,
                system=system or None,
                tools=[tool.definition for tool in chosen.values()],
                max_turns=max_turns,
                max_tokens=max_tokens,
                token_budget=token_budget,
                batch=batch,
                thinking=thinking_config(str(model)),
            )
        except ValidationError as error:
            path, why = validation_problems(error, whole=name).popitem()
            raise DefinitionError(f"Agent `{name}`: `{path}`: {why}.") from None

    def handles_secrets(self, agent: Agent) -> bool:
        """Whether any of the agent's tools has a sensitive param or result."""
        tools = (self.tools[name] for name in agent.tool_names if name in self.tools)
        return any(tool.sensitive or tool.sensitive_result for tool in tools)

    def run_tools_in(self, directory: Path) -> None:
        self._directory = directory

    def in_its_directory(self) -> AbstractContextManager[object]:
        """Enters the working directory that the app's module changed to, if it did."""
        return chdir(self._directory) if self._directory else nullcontext()

    def _registered(self, agent: str, function: Callable[..., Any]) -> AnyTool:
        if isinstance(function, Tool) and self.tools.get(function.name) is function:
            return function
        raise DefinitionError(
            f"Agent `{agent}`: `{getattr(function, '__name__', function)}` is not a tool of this "
            "app. Decorate it with @app.tool(risk_tier=...), and list the function itself."
        )
