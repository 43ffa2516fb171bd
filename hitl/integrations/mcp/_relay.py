"""Carries messages between the client and the server, and turns tool calls aside to the gate."""

import logging
from collections import Counter
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.shared.message import SessionMessage

from hitl.integrations.mcp._results import said
from hitl.integrations.mcp._tool_calls import ToolCalls
from hitl.integrations.mcp._upstream import Answer, Json, Upstream, meta_of, notification

_log = logging.getLogger("hitl.mcp")

# Named one by one: a method that we do not know might run a tool.
_PASSED = {
    *("initialize", "server/discover", "ping", "logging/setLevel", "subscriptions/listen"),
    *("tools/list", "prompts/list", "prompts/get", "completion/complete"),
    *("resources/list", "resources/templates/list", "resources/read", "resources/directory/read"),
    *("resources/subscribe", "resources/unsubscribe", "skills/list", "skills/get"),
}
_GREETINGS = ("initialize", "server/discover")
_TASKS = "io.modelcontextprotocol/tasks"


class Relay:
    def __init__(self, upstream: Upstream, calls: ToolCalls, to_client: Any) -> None:
        self._upstream, self._calls, self._to_client = upstream, calls, to_client
        self._greetings: set[types.RequestId] = set()
        self._open: dict[str, anyio.CancelScope] = {}
        self._progress_sent = Counter[str]()

    async def serve(self, from_client: Any) -> None:
        """Until the client's messages end, which cancels its calls."""
        async with anyio.create_task_group() as tasks:
            async for item in from_client:
                if not isinstance(item, Exception):  # The transport has answered that.
                    self._from_client(item.message, tasks)
            for scope in self._open.values():
                scope.cancel()

    async def from_server(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, Answer) and message.id in self._greetings:
            self._greetings.remove(message.id)
            if isinstance(message, types.JSONRPCResponse):
                self._upstream.version = message.result.get("protocolVersion")
                _drop_tasks(message.result.get("capabilities"))
        elif isinstance(message, types.JSONRPCNotification):
            self._count_on(message)
        await self._send(message)

    def _from_client(self, message: types.JSONRPCMessage, tasks: TaskGroup) -> None:
        match message:
            case types.JSONRPCRequest(method="tools/call") if str(message.id) in self._open:
                problem = "That request id is in use."
                tasks.start_soon(self._refuse, message, types.INVALID_REQUEST, problem)
            case types.JSONRPCRequest(method="tools/call"):
                scope = self._open[str(message.id)] = anyio.CancelScope()
                tasks.start_soon(self._call, message, scope)
            case types.JSONRPCRequest(method=method) if method not in _PASSED:
                problem = f"hitl does not pass on {method[:200]!r}, since it might run a tool."
                tasks.start_soon(self._refuse, message, types.METHOD_NOT_FOUND, problem)
            case types.JSONRPCNotification(method=method) if not method.startswith(
                "notifications/"
            ):
                _log.warning("Dropped %r, which came with no id.", method[:200])
            case types.JSONRPCNotification(
                method="notifications/cancelled", params={"requestId": id_}
            ) if str(id_) in self._open:
                self._open[str(id_)].cancel()
            case types.JSONRPCRequest(method=method) if method in _GREETINGS:
                self._greetings.add(message.id)
                self._upstream.send(message)
            case _:
                self._upstream.send(message)

    async def _call(self, request: types.JSONRPCRequest, scope: anyio.CancelScope) -> None:
        meta = meta_of(request.params)
        token = meta.get("progressToken")
        _drop_tasks(meta.get(types.CLIENT_CAPABILITIES_META_KEY))

        async def progress(words: str) -> None:
            if token is not None:
                count = self._progress_sent[str(token)]
                self._progress_sent[str(token)] += 1
                told = {"progressToken": token, "progress": count, "message": words}
                await self._send(notification("notifications/progress", **told))

        answer: Json | types.ErrorData | None = None
        try:
            with scope:
                answer = await self._calls.answer(request.params or {}, progress)
        except Exception:  # Such as a server whose answers are not MCP. Other calls go on.
            _log.exception("A tool call failed.")
            answer = said("The approval proxy failed on this call. Its log has the cause.")
        del self._open[str(request.id)], self._progress_sent[str(token)]
        if isinstance(answer, types.ErrorData):
            await self._send(types.JSONRPCError(jsonrpc="2.0", id=request.id, error=answer))
        elif answer is not None:
            await self._send(types.JSONRPCResponse(jsonrpc="2.0", id=request.id, result=answer))

    def _count_on(self, message: types.JSONRPCNotification) -> None:
        """Progress must only rise, so the server's starts where ours stopped."""
        params = message.params or {}
        if sent := self._progress_sent[str(params.get("progressToken"))]:
            for key in ("progress", "total"):
                if isinstance(params.get(key), int | float):
                    params[key] += sent

    async def _refuse(self, request: types.JSONRPCRequest, code: int, problem: str) -> None:
        error = types.ErrorData(code=code, message=problem)
        await self._send(types.JSONRPCError(jsonrpc="2.0", id=request.id, error=error))

    async def _send(self, message: types.JSONRPCMessage) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._to_client.send(SessionMessage(message))


def _drop_tasks(capabilities: object) -> None:
    """A call run as a task would have its result fetched later, where we could not report it."""
    if isinstance(capabilities, dict):
        capabilities.pop("tasks", None)
        if isinstance(extensions := capabilities.get("extensions"), dict):
            extensions.pop(_TASKS, None)
