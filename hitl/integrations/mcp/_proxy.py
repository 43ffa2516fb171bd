"""Serves MCP on standard input and output until the client, the server or a signal ends it."""

import signal
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from hitl.client import AsyncClient
from hitl.integrations._patient_gate import PatientGate
from hitl.integrations.mcp._relay import Relay
from hitl.integrations.mcp._stdio import InputLines
from hitl.integrations.mcp._tool_calls import Options, ToolCalls
from hitl.integrations.mcp._upstream import ServerGone, Upstream


async def serve(
    server: AbstractAsyncContextManager[Upstream], client: AsyncClient, options: Options
) -> None:
    lines: Any = InputLines()

    async def until_the_server_ends(upstream: Upstream, relay: Relay) -> None:
        await upstream.run(relay.from_server)
        lines.close()

    async def until_a_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async for _ in signals:
                lines.close()

    async with (
        client,
        server as upstream,
        stdio_server(stdin=lines) as (from_client, to_client),
        to_client,
        anyio.create_task_group() as tasks,
    ):
        relay = Relay(upstream, ToolCalls(upstream, PatientGate(client), options), to_client)
        tasks.start_soon(until_the_server_ends, upstream, relay)
        tasks.start_soon(until_a_signal)
        await relay.serve(from_client)
        tasks.cancel_scope.cancel()
    if upstream.gone:
        raise ServerGone
