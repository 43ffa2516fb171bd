"""One run of a cleared call: what it is given, and how it really ended."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic import ValidationError

from hitl.client._gate import Go
from hitl.client._results import ending_of
from hitl.schemas.enums import Ending
from hitl.schemas.requests import problems_of

Output = ToolMessage | Command[Any]

_current: ContextVar[BaseCallbackHandler | None] = ContextVar("hitl_run", default=None)
register_configure_hook(_current, inheritable=False)


class Run(BaseCallbackHandler):
    """Listens for the tool's exception, which a node may have turned into a message."""

    run_inline = True

    def __init__(self, request: ToolCallRequest, go: Go) -> None:
        self.request = request.override(tool_call={**request.tool_call, "args": dict(go.params)})
        self._id, self._notice = request.tool_call["id"], go.notice
        self._errors: list[BaseException] = []

    @contextmanager
    def watched(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def on_tool_error(self, error: BaseException, **details: Any) -> None:
        if details.get("tool_call_id") == self._id:
            self._errors.append(error)

    def raised(self, error: BaseException) -> tuple[Any, Ending]:
        error = self._errors[0] if self._errors else error
        if isinstance(error, ValidationError) and _while_parsing(error):
            problems = problems_of(error, whole="params")
            return f"The tool refused its params: {problems}", Ending.FAILED
        return ending_of(error)

    def returned(self, output: Output) -> tuple[Any, Ending]:
        message = self._message_in(output)
        if message is None or message.status == "success":
            return message and message.content, Ending.SUCCEEDED
        return self.raised(self._errors[0]) if self._errors else (message.content, Ending.UNKNOWN)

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
