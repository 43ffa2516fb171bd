"""A function that a model may call."""

import asyncio
import atexit
import functools
import inspect
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, Generic, ParamSpec, TypeVar

import docstring_parser
from pydantic import PydanticUserError

from hitl import limits
from hitl.app.params import Params, parameters_of
from hitl.app.preview import Preview
from hitl.errors import DefinitionError
from hitl.schemas.enums import RiskTier


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Given to a tool that has a parameter of this type. The model never sees it."""

    idempotency_key: str
    """The same for every attempt of one call. Pass it to the provider that you call."""
    workflow_id: str
    call_id: str
    tenant: str = "default"
    requested_by: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[..., Any])


class ToolPart(StrEnum):
    """The functions that make up a tool."""

    TOOL = auto()
    PREVIEW = auto()
    RECONCILE = auto()


class Tool(Generic[P, R]):
    """Still callable as the plain function, which goes around the gate."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        risk_tier: str | None,
        idempotent: bool,
        timeout: float,
        sensitive: Iterable[str],
        sensitive_result: Iterable[str] | bool,
    ) -> None:
        functools.update_wrapper(self, function)
        self.name: str = getattr(function, "__name__", repr(function))
        self.idempotent = idempotent
        self.timeout = timeout
        self._function = function
        try:
            self.risk_tier = _risk_tier(risk_tier)
            self._check_options()
            callee = _Callee(function)
            self._parts = {ToolPart.TOOL: callee}
            self._description, descriptions = _read_docstring(function)
            self.params = Params(callee.parameters, descriptions)
            self.sensitive = _sensitive(sensitive, self.params.names)
            self.sensitive_result = _result_keys(sensitive_result)
        except DefinitionError as error:
            raise DefinitionError(f"Tool `{self.name}`: {error}.") from None
        except PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise DefinitionError(
                f"Tool `{self.name}`: a param's type cannot be sent as JSON. {cause}."
            ) from None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def reconcile(self, hook: Hook) -> Hook:
        """Registers the function that finds out whether a call with no result happened.

        It takes the tool's parameters. It returns a result if the call happened, raises
        `NotExecuted` if it did not, and returns None if it cannot tell.
        """
        return self._add(ToolPart.RECONCILE, hook)

    def preview(self, hook: Hook) -> Hook:
        """Registers the function that shows reviewers what a call would change.

        It takes the tool's parameters, changes nothing, and returns a `Preview`.
        """
        return self._add(ToolPart.PREVIEW, hook)

    def has(self, part: ToolPart) -> bool:
        return part in self._parts

    def timeout_of(self, part: ToolPart) -> float:
        return (
            min(self.timeout, limits.PREVIEW_SECONDS) if part is ToolPart.PREVIEW else self.timeout
        )

    @property
    def definition(self) -> dict[str, Any]:
        """As the Messages API takes it."""
        return {
            "name": self.name,
            "description": self._description,
            "input_schema": self.params.schema,
        }

    def invoke(self, context: ToolContext, params: Mapping[str, Any], part: ToolPart) -> Any:
        result = self._parts[part](context, self.params.arguments(params))
        if part is not ToolPart.PREVIEW:
            return result
        if not (isinstance(result, Preview) and isinstance(result.summary, str)):
            raise TypeError("A preview hook must return hitl.Preview(summary=TEXT, ...).")
        return {"summary": result.summary, "before": result.before, "after": result.after}

    def _add(self, part: ToolPart, hook: Hook) -> Hook:
        try:
            callee = _Callee(hook)
            if {parameter.name for parameter in callee.parameters} != set(self.params.names):
                raise DefinitionError(f"it must take ({', '.join(self.params.names)})")
        except DefinitionError as error:
            raise DefinitionError(f"Tool `{self.name}`, its {part} hook: {error}.") from None
        self._parts[part] = callee
        return hook

    def _check_options(self) -> None:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", self.name):
            raise DefinitionError("its name must be 1 to 64 ASCII letters, digits or underscores")
        if not isinstance(self.idempotent, bool):
            raise DefinitionError("`idempotent` must be True or False")
        longest = limits.TOOL_SECONDS
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout <= longest):
            raise DefinitionError(f"`timeout` must be seconds, above 0 and up to {longest}")


AnyTool = Tool[..., Any]


class _Callee:
    """A user's function, sync or async, which may ask for the context."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError("it is a generator. Return one result")
        self._function = function
        everything = list(parameters_of(function))
        self._context_names = [each.name for each in everything if _is_context(each)]
        self.parameters = [each for each in everything if not _is_context(each)]

    def __call__(self, context: ToolContext, arguments: dict[str, Any]) -> Any:
        result = self._function(**dict.fromkeys(self._context_names, context), **arguments)
        if inspect.iscoroutine(result):
            return _event_loop(os.getpid(), threading.get_ident()).run_until_complete(result)
        return result


@functools.cache
def _event_loop(process: int, thread: int) -> asyncio.AbstractEventLoop:
    """It outlives the call, because a module-level async client is bound to its first loop."""
    loop = asyncio.new_event_loop()
    atexit.register(loop.close)
    return loop


def _is_context(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is parameter.empty:
        return parameter.name == "ctx"
    return parameter.annotation in (ToolContext, ToolContext | None)


def _risk_tier(word: str | None) -> RiskTier:
    try:
        return RiskTier(word or "")
    except ValueError:
        raise DefinitionError(
            f'`risk_tier` must be "low", "medium", "high" or "critical", not {word!r}'
        ) from None


def _sensitive(given: Iterable[str], params: tuple[str, ...]) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise DefinitionError('`sensitive` must be a list of names, like ["card"]')
    names = list(given)
    if unknown := [name for name in names if name not in params]:
        known = ", ".join(params) or "none"
        raise DefinitionError(f"`sensitive` names {unknown[0]!r}, but its params are: {known}")
    return names


def _result_keys(given: Iterable[str] | bool) -> list[str] | bool:
    if isinstance(given, bool):
        return given
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    keys = list(given) if is_list else []
    if not (is_list and all(isinstance(key, str) for key in keys)):
        raise DefinitionError('`sensitive_result` must be True or a list of keys, like ["card"]')
    return keys


def _read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The tool's description, and each param's."""
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    description = (docstring.description or "").strip()
    if not description:
        raise DefinitionError("it has no docstring. The model chooses tools by their docstrings")
    return description, {each.arg_name: each.description or "" for each in docstring.params}
