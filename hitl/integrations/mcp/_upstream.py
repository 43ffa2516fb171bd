"""The MCP proxy's connection to the real server. It uses raw JSON-RPC, so no field is lost."""

import codecs
import json
import math
import os
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared import inbound
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import ClientMessageMetadata, SessionMessage

from hitl.errors import ConfigError, HitlError

Json = dict[str, Any]
JsonRpcAnswer = types.JSONRPCResponse | types.JSONRPCError
Forward = Callable[[types.JSONRPCMessage], Awaitable[None]]

_MAX_PAGES = 1000
_RESTART_SECONDS, _RECONNECT_PAUSE = 10, 0.25
_UNKNOWN_SESSION = re.compile(
    r"\s*(bad request: )?(no valid session|invalid (or missing )?session id)", re.I
)
_ENCODING = "hitl_json_lines"
"""The name of a codec that repairs invalid text from a stdio server before the SDK parses it."""
_ESCAPE = re.compile(
    r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone>\\ud[89a-f][0-9a-f]{2})|\\.", re.I
)


class ServerGone(HitlError):
    """The MCP server has stopped."""


class NotDelivered(HitlError):
    """The server certainly did not act on the request."""


@dataclass
class _OpenRequest:
    """A request that the server has not answered yet."""

    request: types.JSONRPCRequest
    schema: Json | None
    session: int
    """How many times the session had been replaced when this was sent."""
    retry_until: float
    session_was_lost: bool = False


class Upstream:
    """A connection to the MCP server. It carries both the client's requests and the proxy's own."""

    def __init__(self, incoming: Any, outgoing: Any) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        # The outbox is unbounded, so that a server that stops reading cannot block the proxy.
        self._outbox, self._queued = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self._prefix = f"hitl-{secrets.token_hex(4)}-"
        self._waiters: dict[str, MemoryObjectSendStream[JsonRpcAnswer | NotDelivered]] = {}
        self._open_requests: dict[types.RequestId | None, _OpenRequest] = {}
        self._session, self._renewing = 0, anyio.Lock()
        self._initialize_params: Json | None = None
        self._session_settings: dict[tuple[str, str], Json] = {}
        self.gone = False
        self.version: str | None = None
        """The protocol version agreed in `initialize`, if any.

        In MCP version 2026-07-28 and later, each request states its own version instead.
        """

    @property
    def client_info(self) -> object:
        """The `clientInfo` that the client sent in `initialize`."""
        return (self._initialize_params or {}).get("clientInfo")

    async def run(self, forward: Forward) -> None:
        """Carries messages both ways until the server stops."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._write)
            with suppress(anyio.ClosedResourceError):
                async for item in self._incoming:
                    if isinstance(item, Exception):
                        continue  # Not JSON-RPC. The transport has logged it.
                    if _was_not_delivered(item) and item.message.id in self._open_requests:
                        tasks.start_soon(self._retry, item, forward)
                    else:
                        await self._deliver(item.message, forward)
            tasks.cancel_scope.cancel()
        self.gone = True
        for waiter in self._waiters.values():
            waiter.close()

    def send(self, message: types.JSONRPCMessage, schema: Json | None = None) -> None:
        match message:
            case types.JSONRPCRequest():
                # A tool call has spent its claim, so it waits for a server that is restarting.
                retry_seconds = _RESTART_SECONDS if message.method == "tools/call" else 0
                until = anyio.current_time() + retry_seconds
                self._open_requests[message.id] = _OpenRequest(
                    message, schema, self._session, until
                )
                self._remember_session_state(message.method, message.params or {})
            case types.JSONRPCNotification(
                method="notifications/cancelled", params={"requestId": str() | int() as id_}
            ):
                self._open_requests.pop(id_, None)
        self._queue(message, schema)

    async def request(self, method: str, params: Json, schema: Json | None = None) -> JsonRpcAnswer:
        """Sends a request from the proxy itself to the MCP server, and returns the answer.

        If the task is cancelled, the server is told to cancel the request.
        """
        if self.gone:
            raise ServerGone
        request = self._own_request(method, params)
        id_ = str(request.id)
        waiter, answers = anyio.create_memory_object_stream[JsonRpcAnswer | NotDelivered](1)
        self._waiters[id_] = waiter
        self.send(request, schema)
        with waiter, answers:
            try:
                if isinstance(answer := await answers.receive(), NotDelivered):
                    raise answer
                return answer
            except anyio.EndOfStream:
                raise ServerGone from None
            finally:
                if self._waiters.pop(id_, None):
                    self.send(notification("notifications/cancelled", requestId=id_))

    async def tools(self, meta: Json) -> dict[str, Json]:
        """Lists the server's tools afresh, since they may have changed or the server stopped."""
        envelope = {key: meta[key] for key in meta if key.startswith("io.modelcontextprotocol/")}
        params: Json = {"_meta": envelope} if envelope else {}
        found: dict[str, Json] = {}
        for _ in range(_MAX_PAGES):
            answer = await self.request("tools/list", params)
            if isinstance(answer, types.JSONRPCError):
                raise HitlError(f"The MCP server did not list its tools: {answer.error.message}.")
            for listed in answer.result.get("tools", []):
                if isinstance(name := listed.get("name"), str):
                    found.setdefault(name, dict(listed))
            if not (cursor := answer.result.get("nextCursor")):
                break
            params = params | {"cursor": cursor}
        return found

    def _queue(self, message: types.JSONRPCMessage, schema: Json | None) -> None:
        metadata = ClientMessageMetadata(headers=self._headers(message, schema))
        self._outbox.send_nowait(SessionMessage(message, metadata))

    async def _deliver(
        self, message: types.JSONRPCMessage, forward: Forward, error: NotDelivered | None = None
    ) -> None:
        if isinstance(message, JsonRpcAnswer):
            self._open_requests.pop(message.id, None)
        if not (isinstance(message, JsonRpcAnswer) and self._is_ours(message.id)):
            await forward(message)
        elif waiter := self._waiters.pop(str(message.id), None):
            waiter.send_nowait(error or message)

    async def _retry(self, failure: Any, forward: Forward) -> None:
        """Resends a request that never reached a session, unless it is cancelled meanwhile."""
        refusal: types.JSONRPCError = failure.message
        if (sent := self._open_requests.get(refusal.id)) is None:
            return
        if failure.metadata.error_type is SessionNotFoundError:
            can_repeat = not sent.session_was_lost and await self._renew_session(sent)
            sent.session_was_lost = True
        elif can_repeat := anyio.current_time() < sent.retry_until:
            await anyio.sleep(_RECONNECT_PAUSE)
        if self._open_requests.get(refusal.id) is not sent:
            return
        if can_repeat:
            sent.session = self._session
            self._queue(sent.request, sent.schema)
        else:
            why = f"The MCP server could not be reached: {refusal.error.message}."
            await self._deliver(refusal, forward, NotDelivered(why))

    async def _renew_session(self, sent: _OpenRequest) -> bool:
        """Replaces a lost session by replaying the client's handshake, unseen by the client."""
        if self._initialize_params is None or sent.request.method == "initialize":
            return False
        async with self._renewing:
            if sent.session == self._session:
                with anyio.move_on_after(_RESTART_SECONDS), suppress(HitlError):
                    answer = await self.request("initialize", self._initialize_params)
                    if isinstance(answer, types.JSONRPCResponse):
                        self._session += 1
                        self.send(notification("notifications/initialized"))
                        for (method, _), params in list(self._session_settings.items()):
                            self._queue(self._own_request(method, params), None)
        return sent.session != self._session

    def _remember_session_state(self, method: str, params: Json) -> None:
        """Keeps the handshake, log level and subscriptions, to replay in a new session."""
        uri = str(params.get("uri"))
        if method == "initialize":
            self._initialize_params = params
        elif method in ("logging/setLevel", "resources/subscribe"):
            self._session_settings[method, uri] = params
        elif method == "resources/unsubscribe":
            self._session_settings.pop(("resources/subscribe", uri), None)

    def _own_request(self, method: str, params: Json) -> types.JSONRPCRequest:
        id_ = self._prefix + secrets.token_hex(8)
        return types.JSONRPCRequest(jsonrpc="2.0", id=id_, method=method, params=params)

    def _is_ours(self, id_: types.RequestId | None) -> bool:
        return isinstance(id_, str) and id_.startswith(self._prefix)

    async def _write(self) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in self._queued:
                await self._outgoing.send(message)

    def _headers(self, message: types.JSONRPCMessage, schema: Json | None) -> dict[str, str]:
        """Returns a message's MCP headers for HTTP, such as its protocol version and method."""
        if isinstance(message, types.JSONRPCRequest):
            if message.method == "initialize" and self._is_ours(message.id):
                return {MCP_SESSION_ID: ""}  # `_drop_empty_session` takes it out.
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


def _was_not_delivered(item: SessionMessage) -> bool:
    """Returns whether the SDK's own transport reports that a request never reached a session."""
    if not isinstance(item.message, types.JSONRPCError):
        return False
    if getattr(item.metadata, "error_type", None) is SessionNotFoundError:
        return True
    # Resuming the stream of a request that did arrive can fail with the same cause.
    is_the_post = item.message.error.message.startswith("HTTP request failed")
    cause = getattr(item.metadata, "cause", None)
    return is_the_post and isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)


async def _drop_empty_session(request: httpx2.Request) -> None:
    """Removes the session id header from a request if the header is blank.

    The proxy sets it blank when it starts a new session, so that the SDK does not add the old id.
    """
    if request.headers.get(MCP_SESSION_ID) == "":
        del request.headers[MCP_SESSION_ID]


async def _repair_response(response: httpx2.Response) -> None:
    is_compressed = response.headers.get("Content-Encoding", "identity") != "identity"
    if isinstance(response.stream, httpx2.AsyncByteStream) and not is_compressed:
        response.stream = _RepairedBody(response.stream)
    # The protocol says 404 for an unknown session, but many servers answer 400.
    may_be_lost = response.status_code == 400 and MCP_SESSION_ID in response.request.headers
    if may_be_lost and _says_session_is_lost(await response.aread(), response.request):
        response.status_code = 404


def _says_session_is_lost(body: bytes, request: httpx2.Request) -> bool:
    """Returns whether an HTTP 400 response says that the server does not know the session.

    A response that carries the request's id does not count, because a tool may have produced it.
    """
    answer, id_ = _json_object(body), _json_object(request.content).get("id")
    if id_ is not None and answer.get("id") == id_:
        return False
    error = answer.get("error", body.decode(errors="replace"))
    message = error.get("message") if isinstance(error, dict) else error
    return isinstance(message, str) and bool(_UNKNOWN_SESSION.match(message))


def _json_object(body: bytes) -> Json:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def meta_of(params: Json | None) -> Json:
    meta = (params or {}).get("_meta")
    return meta if isinstance(meta, dict) else {}


def notification(method: str, **params: Any) -> types.JSONRPCNotification:
    return types.JSONRPCNotification(jsonrpc="2.0", method=method, params=params)


@asynccontextmanager
async def connect_stdio(command: Sequence[str]) -> AsyncIterator[Upstream]:
    """Starts a server process. It inherits the environment, except the `HITL_` settings."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("HITL_")}
    server = StdioServerParameters(
        command=command[0], args=list(command[1:]), env=env, encoding=_ENCODING
    )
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
async def connect_http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Upstream]:
    # Reads have no limit here: a subscription is silent for hours, and a call has its own.
    timeout = httpx2.Timeout(10, read=None)
    async with (
        httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity", **headers},
            timeout=timeout,
            event_hooks={"request": [_drop_empty_session], "response": [_repair_response]},
        ) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield Upstream(*streams)


class _RepairingDecoder(codecs.IncrementalDecoder):
    """Replaces invalid UTF-8 and lone surrogates with U+FFFD, since the SDK drops such messages.

    A JavaScript server sends a lone surrogate when it cuts a string inside an emoji. An unfinished
    line is held back, because it may end inside a character or an escape.
    """

    def __init__(self, errors: str = "replace") -> None:
        super().__init__(errors)
        self._held = bytearray()

    def decode(self, input: Any, final: bool = False) -> str:
        chunk = bytes(input)
        end = len(chunk) if final else max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if not (end or final):
            self._held += chunk
            return ""
        text = (self._held + chunk[:end]).decode(errors="replace")
        self._held = bytearray(chunk[end:])
        return _ESCAPE.sub(lambda found: "\ufffd" if found["lone"] else found[0], text)


class _RepairedBody(httpx2.AsyncByteStream):
    """Passes an uncompressed HTTP response body through `_RepairingDecoder`."""

    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        decoder = _RepairingDecoder()
        async for chunk in self._body:
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()

    async def aclose(self) -> None:
        await self._body.aclose()


_UTF8 = codecs.lookup("utf-8")
_CODEC = codecs.CodecInfo(
    _UTF8.encode, _UTF8.decode, incrementaldecoder=_RepairingDecoder, name=_ENCODING
)
codecs.register({_ENCODING: _CODEC}.get)
