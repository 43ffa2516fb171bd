"""One run of a cleared call: what it is given, and how it really ended."""

import copy
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic import ValidationError

from hitl.client._gate import Go
from hitl.client._results import ending_of
from hitl.client._visit import ToolUse
from hitl.errors import HitlError, NotExecuted
from hitl.schemas.enums import Ending
from hitl.schemas.requests import validation_problems

Output = ToolMessage | Command[Any]

_current: ContextVar[BaseCallbackHandler | None] = ContextVar("hitl_run", default=None)
register_configure_hook(_current, inheritable=False)
_invoked_by: ContextVar["Run | None"] = ContextVar("hitl_invoked_by", default=None)


class Run(BaseCallbackHandler):
    """Lets the tool start once, with the cleared params, whatever middleware comes after the gate.

    It also listens for the tool's own ending, which middleware or a node may have replaced.
    """

    run_inline = True
    raise_error = True

    def __init__(self, request: ToolCallRequest, tool: BaseTool, use: ToolUse, go: Go) -> None:
        args = copy.deepcopy(go.params)
        self.request = request.override(
            tool_call={**request.tool_call, "args": args}, tool=self._stand_in(tool)
        )
        self._id, self._use, self._go = request.tool_call["id"], use, go
        self._notice = go.notice
        self._lock = threading.Lock()
        self._run_id: UUID | None = None
        self._parent_id: UUID | None = None
        self._error: BaseException | None = None
        self._output: Any = None
        self._is_running = self._is_over = False

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Listens through the call's config too, which reaches a thread that has no context."""
        config = self.request.runtime.config
        callbacks = config.get("callbacks")
        if isinstance(callbacks, BaseCallbackManager):
            config["callbacks"] = watching = callbacks.copy()
            watching.add_handler(self, inherit=False)
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            self._is_over = True
            # Middleware before the gate may try again, under a new claim.
            config["callbacks"] = callbacks

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        inputs: dict[str, Any] | None = None,
        **details: Any,
    ) -> None:
        name = serialized["name"]
        with self._lock:
            is_nested = self._is_running and parent_run_id != self._parent_id
            if is_nested or (name != self._use.tool and details.get("tool_call_id") != self._id):
                return
            if self._run_id or self._is_over:
                first = f" The first run raised {self._error!r}." if self._error else ""
                raise HitlError(f"This call was cleared for one run, and was not repeated.{first}")
            if changed := self._change(name, inputs or {}):
                self._error = NotExecuted(
                    f"This call was not run. Middleware changed {changed} after it was cleared. "
                    "Put that middleware before the gate."
                )
                raise self._error
            self._run_id, self._parent_id = run_id, parent_run_id
            self._is_running, self._error = True, None

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        if run_id == self._run_id:
            self._is_running, self._output = False, output

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if run_id == self._run_id:
            self._is_running, self._error = False, error
            if isinstance(error, NotExecuted):  # Nothing happened, so another try is the first run.
                self._run_id = None

    def raised(self, error: BaseException) -> tuple[Any, Ending]:
        if self._output is not None:
            return self.returned(self._output)
        if isinstance(error, GraphInterrupt) and not self._run_id:
            why = "Middleware paused it after it was cleared. Put that middleware before the gate."
            return why, Ending.FAILED
        error = self._error or error
        if isinstance(error, ValidationError) and _while_parsing(error):
            problems = validation_problems(error, whole="params")
            return f"The tool refused its params: {problems}", Ending.FAILED
        return ending_of(error)

    def returned(self, output: Output) -> tuple[Any, Ending]:
        if self._error:
            return self.raised(self._error)
        # Middleware's version comes first, since it may have redacted the tool's.
        for message in map(self._message_in, (output, self._output or output)):
            if message is None or message.status == "success":
                return message and message.content, Ending.SUCCEEDED
        return message and message.content, Ending.UNKNOWN

    def _stand_in(self, tool: BaseTool) -> BaseTool:
        """Callbacks know a tool only by name, so this marks the runs of the cleared one."""

        @contextmanager
        def marked() -> Iterator[None]:
            token = _invoked_by.set(self)
            try:
                yield
            finally:
                _invoked_by.reset(token)

        def invoke(*args: Any, **kwargs: Any) -> Any:
            with marked():
                return tool.invoke(*args, **kwargs)

        async def ainvoke(*args: Any, **kwargs: Any) -> Any:
            with marked():
                return await tool.ainvoke(*args, **kwargs)

        return tool.model_copy(update={"invoke": invoke, "ainvoke": ainvoke})

    def _change(self, tool: str, inputs: dict[str, Any]) -> str | None:
        """Other inputs are injected by LangGraph, or ignored by the tool."""
        if tool != self._use.tool or _invoked_by.get() is not self:
            return "the tool"
        schema, cleared = self._use.schema or {}, self._go.params
        names = {*cleared, *schema.get("properties", ())}
        if schema.get("additionalProperties", True):
            names.update(inputs)
        differ = (name for name in names if inputs.get(name, ...) != cleared.get(name, ...))
        return ", ".join(f"`{name}`" for name in sorted(differ)) or None

    def with_notice(self, output: Output) -> Output:
        if self._notice and (message := self._message_in(output)):
            if isinstance(message.content, str):
                message.content = f"{self._notice}\n{message.content}"
            else:
                message.content = [{"type": "text", "text": self._notice}, *message.content]
        return output

    def _message_in(self, output: Any) -> ToolMessage | None:
        """A tool may put its answer in a `Command`, or in a list of them."""
        match output:
            case ToolMessage() if output.tool_call_id == self._id:
                return output
            case Command():
                return self._message_in(output.update)
            case dict():
                return self._message_in(list(output.values()))
            case list() | tuple():
                return next(filter(None, map(self._message_in, reversed(output))), None)
        return None


def _while_parsing(error: BaseException) -> bool:
    """A tool's own code may raise the same error after it has acted."""
    frames = [frame.f_code.co_qualname for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "BaseTool._parse_input" in frames and not any(
        name.endswith(("._run", "._arun")) for name in frames
    )
