"""The server behind the proxy, spoken to in plain JSON-RPC so that nothing is lost on the way."""

import math
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage

from hitl.errors import ConfigError, HitlError

Json = dict[str, Any]
Answer = types.JSONRPCResponse | types.JSONRPCError

_MOST_PAGES = 1000


class ServerGone(HitlError):
    """The MCP server has stopped."""


class Upstream:
    """The client's requests keep their ids, and the proxy's own have ids that cannot clash."""

    def __init__(self, incoming: Any, outgoing: Any) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        # A server that stops reading must not keep us from hearing a client's cancellation.
        self._outbox, self._queued = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self._prefix = f"hitl-{secrets.token_hex(4)}-"
        self._asked: dict[str, MemoryObjectSendStream[Answer]] = {}
        self.gone = False
        self.version: str | None = None
        """What `initialize` agreed on. Since 2026-07-28 each request names its own."""

    async def run(self, pass_on: Callable[[types.JSONRPCMessage], Awaitable[None]]) -> None:
        """Carry messages both ways until the server has gone."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._write)
            with suppress(anyio.ClosedResourceError):
                async for item in self._incoming:
                    if isinstance(item, Exception):
                        continue  # Not JSON-RPC. The transport has logged it.
                    message = item.message
                    if not (isinstance(message, Answer) and self._is_ours(message.id)):
                        await pass_on(message)
                    elif waiter := self._asked.pop(str(message.id), None):
                        waiter.send_nowait(message)
            tasks.cancel_scope.cancel()
        self.gone = True
        for waiter in self._asked.values():
            waiter.close()

    def send(self, message: types.JSONRPCMessage, schema: Json | None = None) -> None:
        metadata = ClientMessageMetadata(headers=self._headers(message, schema))
        self._outbox.send_nowait(SessionMessage(message, metadata))

    async def ask(self, method: str, params: Json, schema: Json | None = None) -> Answer:
        """If this is cancelled, so is the request."""
        if self.gone:
            raise ServerGone
        id_ = self._prefix + secrets.token_hex(8)
        waiter, answers = anyio.create_memory_object_stream[Answer](1)
        self._asked[id_] = waiter
        self.send(types.JSONRPCRequest(jsonrpc="2.0", id=id_, method=method, params=params), schema)
        with waiter, answers:
            try:
                return await answers.receive()
            except anyio.EndOfStream:
                raise ServerGone from None
            finally:
                if self._asked.pop(id_, None):
                    self.send(notification("notifications/cancelled", requestId=id_))

    async def tools(self, meta: Json) -> dict[str, Json]:
        """Asked anew for each call: tools change, and it shows that the server is there."""
        envelope = {key: meta[key] for key in meta if key.startswith("io.modelcontextprotocol/")}
        params: Json = {"_meta": envelope} if envelope else {}
        found: dict[str, Json] = {}
        for _ in range(_MOST_PAGES):
            answer = await self.ask("tools/list", params)
            if isinstance(answer, types.JSONRPCError):
                raise HitlError(f"The MCP server did not list its tools: {answer.error.message}.")
            for listed in answer.result.get("tools", []):
                if isinstance(name := listed.get("name"), str):
                    found.setdefault(name, dict(listed))
            if not (cursor := answer.result.get("nextCursor")):
                break
            params = params | {"cursor": cursor}
        return found

    def _is_ours(self, id_: types.RequestId | None) -> bool:
        return isinstance(id_, str) and id_.startswith(self._prefix)

    async def _write(self) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in self._queued:
                await self._outgoing.send(message)

    def _headers(self, message: types.JSONRPCMessage, schema: Json | None) -> dict[str, str]:
        """What streamable HTTP wants repeated from the body."""
        if isinstance(message, types.JSONRPCRequest):
            params = message.params or {}
            if isinstance(version := meta_of(params).get(types.PROTOCOL_VERSION_META_KEY), str):
                headers = {
                    inbound.MCP_PROTOCOL_VERSION_HEADER: inbound.encode_header_value(version),
                    inbound.MCP_METHOD_HEADER: message.method,
                }
                name = params.get(inbound.NAME_BEARING_METHODS.get(message.method, ""))
                if isinstance(name, str):
                    headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
                if schema and not inbound.find_invalid_x_mcp_header(schema):
                    mirrored = inbound.x_mcp_header_map(schema)
                    headers |= inbound.mcp_param_headers(mirrored, params["arguments"])
                return headers
        return {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version} if self.version else {}


def meta_of(params: Json | None) -> Json:
    meta = (params or {}).get("_meta")
    return meta if isinstance(meta, dict) else {}


def notification(method: str, **params: Any) -> types.JSONRPCNotification:
    return types.JSONRPCNotification(jsonrpc="2.0", method=method, params=params)


@asynccontextmanager
async def started(command: Sequence[str]) -> AsyncIterator[Upstream]:
    """The server gets our environment, but for what would let it speak to the gate as us."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("HITL_")}
    server = StdioServerParameters(command=command[0], args=list(command[1:]), env=env)
    async with AsyncExitStack() as stack:
        try:
            streams = await stack.enter_async_context(stdio_client(server))
        except OSError as error:
            raise ConfigError(
                f"Cannot start {command[0]!r}: {error.strerror}. Give its full path: "
                "an MCP client's PATH may not be your shell's."
            ) from None
        yield Upstream(*streams)


@asynccontextmanager
async def reached(url: str, headers: Mapping[str, str]) -> AsyncIterator[Upstream]:
    # Reads have no limit here: a subscription is silent for hours, and a call has its own.
    timeout = httpx2.Timeout(10, read=None)
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield Upstream(*streams)
