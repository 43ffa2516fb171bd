"""Servers that restart, need tasks or send broken text, behind a proxy in this process."""

import json
import sys
import threading
import uuid
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import anyio
import pytest
from mcp import types
from mcp.shared.message import SessionMessage

from hitl.client import AsyncClient
from hitl.client._targets import named
from hitl.integrations._adapter import AdapterConfig
from hitl.integrations._repeats import RepeatTracker
from hitl.integrations.mcp import _upstream
from hitl.integrations.mcp._proxy import McpRelay
from hitl.integrations.mcp._tool_calls import ProxyOptions, ToolCallHandler
from tests.integrations.mcp.test_proxy import statuses, until
from tests.support.apps.gate_only import POLICY

pytestmark = pytest.mark.anyio
SHADOW = f'mode = "shadow"\n{POLICY}'
TOOLS = [
    {"name": "close", "inputSchema": {"properties": {"number": {"type": "integer"}}}},
    {"name": "research", "inputSchema": {}, "execution": {"taskSupport": "required"}},
]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}}
# Half an emoji, a byte that is not UTF-8, a whole emoji, and a backslash before the letter u.
BROKEN, MENDED = (
    rb"\ud83d " + b"\xff" + rb" \ud83d\ude00 \\ud83d",
    "\ufffd \ufffd \U0001f600 \\ud83d",
)
ON_STDIO = f"""
import json, sys
for asked in map(json.loads, sys.stdin):
    if "id" in asked:
        result = {HELLO | {"tools": TOOLS, "content": [{"type": "text", "text": "TEXT"}]}}
        line = json.dumps(dict(jsonrpc="2.0", id=asked["id"], result=result)).encode()
        sys.stdout.buffer.write(line.replace(b"TEXT", {BROKEN!r}) + b"\\n")
        sys.stdout.flush()
"""


@contextmanager
def http_server(port=0, *, lost=404, text=b"Closed", events=False):
    """It has sessions, as the protocol's 2025 versions do. `lost` answers an unknown one."""
    state = SimpleNamespace(sessions={}, runs=[], breaks=False, error=None, is_error=False)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            method, session = asked["method"], self.headers["Mcp-Session-Id"]
            if method == "initialize" and session is None:
                state.sessions[session := uuid.uuid4().hex] = []
            if session not in state.sessions:
                error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
                return self.answer(lost, {"id": None, "error": error})
            state.sessions[session].append(method)
            if "id" not in asked:
                return self.answer(202, {})
            result = {"initialize": HELLO, "tools/list": {"tools": TOOLS}}.get(method, {})
            if method == "tools/call":
                assert "notifications/initialized" in state.sessions[session]
                state.runs.append(asked["params"]["arguments"])
                if state.breaks:
                    return None
                if state.error:
                    return self.answer(400, {"id": asked["id"]} | state.error, session)
                result = {"content": [{"type": "text", "text": "TEXT"}], "isError": state.is_error}
            return self.answer(200, {"id": asked["id"], "result": result}, session)

        def answer(self, status, message, session=""):
            body = json.dumps({"jsonrpc": "2.0"} | message).encode().replace(b"TEXT", text)
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if events else "application/json")
            self.send_header("Mcp-Session-Id", session)
            self.end_headers()
            self.wfile.write(b"event: message\ndata: %s\n\n" % body if events else body)

        def do_GET(self):
            self.send_error(405)

        do_DELETE = do_GET

        def log_message(self, *line):
            pass

    def stop():
        server.shutdown()
        server.server_close()

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    state.port, state.stop = server.server_port, stop
    state.connect = lambda: _upstream.connect_http(f"http://127.0.0.1:{state.port}/mcp", {})
    try:
        yield state
    finally:
        stop()


@asynccontextmanager
async def proxy(gateway, server):
    """Yields a function that sends one request, and returns its result."""
    to_proxy, from_client = anyio.create_memory_object_stream(10)
    to_client, from_proxy = anyio.create_memory_object_stream(10)

    async def ask(method="tools/call", **params):
        request = types.JSONRPCRequest(jsonrpc="2.0", id=1, method=method, params=params)
        await to_proxy.send(SessionMessage(request))
        with anyio.fail_after(30):
            return (await from_proxy.receive()).message.result

    options = ProxyOptions("w", named("Shop"), AdapterConfig(timeout=20), "", 30, 20)
    client = AsyncClient(gateway.url, gateway.agent.token)
    async with client, server as upstream, anyio.create_task_group() as tasks:
        relay = McpRelay(
            upstream, ToolCallHandler(upstream, RepeatTracker(client), options), to_client
        )
        tasks.start_soon(upstream.run, relay.from_server)
        tasks.start_soon(relay.serve, from_client)
        await ask("initialize", **HELLO, clientInfo={"name": "Some editor", "version": "1"})
        await to_proxy.send(SessionMessage(_upstream.notification("notifications/initialized")))
        yield ask
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("lost", [404, 400])
async def test_a_server_that_restarts_during_the_wait_runs_the_call_once(gateway, lost):
    with http_server(lost=lost) as server:
        async with proxy(gateway, server.connect()) as ask:
            await ask("resources/subscribe", uri="shop://hours")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lambda: ask(name="close", arguments={"number": 7}))
                (approval,) = await until(gateway.pending)
                server.sessions.clear()
                gateway.api_decide(approval["approval_id"])
            assert (server.runs, statuses(gateway)) == ([{"number": 7}], ["SUCCEEDED"])
            assert approval["agent"] == "Some-editor"

            server.sessions.clear()
            assert (await ask("tools/list"))["tools"] == TOOLS
            (methods,) = server.sessions.values()
            await until(lambda: "resources/subscribe" in methods)


@pytest.mark.parametrize("returns", [True, False])
async def test_a_server_that_is_down_at_the_approval_is_waited_for(gateway, monkeypatch, returns):
    monkeypatch.setattr(_upstream, "_RESTART_SECONDS", 10 if returns else 0)
    with http_server() as server:
        async with proxy(gateway, server.connect()) as ask, anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: ask(name="close", arguments={}))
            (approval,) = await until(gateway.pending)
            server.stop()
            gateway.api_decide(approval["approval_id"])
            await until(lambda: statuses(gateway) == ["STARTED" if returns else "FAILED"])
            with http_server(server.port) as again:
                await until(lambda: statuses(gateway) != ["STARTED"])

    assert (statuses(gateway), again.runs) == (
        (["SUCCEEDED"], [{}]) if returns else (["FAILED"], [])
    )


async def test_a_call_that_did_arrive_is_not_sent_again(gateway):
    gateway.change_policy(SHADOW)
    with http_server() as server:
        server.breaks = True
        async with proxy(gateway, server.connect()) as ask:
            await ask(name="close", arguments={})

    assert (server.runs, statuses(gateway)) == ([{}], ["UNKNOWN"])


@pytest.mark.parametrize(
    ("words", "more"),
    [("Invalid session id", {}), ("WebDriverError: invalid session id", {"id": None})],
)
async def test_a_tools_own_error_is_not_taken_for_a_lost_session(gateway, words, more):
    gateway.change_policy(SHADOW)
    with http_server() as server:
        server.error = {"error": {"code": -32603, "message": words}} | more
        async with proxy(gateway, server.connect()) as ask:
            await ask(name="close", arguments={})

    assert (server.runs, statuses(gateway)) == ([{}], ["UNKNOWN"])


async def test_a_tool_that_needs_tasks_is_refused_before_anyone_is_asked(gateway):
    with http_server() as server:
        async with proxy(gateway, server.connect()) as ask:
            result = await ask(name="research")

    assert result["isError"] and "only as an MCP task" in result["content"][0]["text"]
    assert (gateway.calls(), server.runs) == ([], [])


async def test_shadow_mode_stops_neither_loose_params_nor_a_retry(gateway):
    gateway.change_policy(SHADOW)
    with http_server() as server:
        async with proxy(gateway, server.connect()) as ask:
            for server.is_error in (True, False):
                result = await ask(name="close", arguments={"number": "7"})

    assert (server.runs, result["isError"]) == ([{"number": "7"}] * 2, False)


@pytest.mark.parametrize("over", ["stdio", "json", "events"])
async def test_text_that_is_not_well_formed_is_recorded_and_passed_on(gateway, over):
    gateway.change_policy(SHADOW)
    with http_server(text=BROKEN, events=over == "events") as server:
        command = [sys.executable, "-c", ON_STDIO]
        upstream = _upstream.connect_stdio(command) if over == "stdio" else server.connect()
        async with proxy(gateway, upstream) as ask:
            result = await ask(name="close")

    assert result["content"][0]["text"] == MENDED
    assert [(call["status"], call["result"]) for call in gateway.calls()] == [("SUCCEEDED", MENDED)]
