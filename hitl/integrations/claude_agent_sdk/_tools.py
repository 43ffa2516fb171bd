"""Finds the names, schemas and targets of an agent's tools. The SDK's hooks lack these."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions
from mcp import Client as McpClient

from hitl.client import _targets
from hitl.client._object_state import is_place_name
from hitl.errors import ConfigError
from hitl.integrations._adapter import AdapterConfig

Schema = dict[str, Any]

BUILT_IN = (
    *("Agent", "AskUserQuestion", "Bash", "CronCreate", "CronDelete", "CronList", "Edit"),
    *("EnterPlanMode", "EnterWorktree", "ExitPlanMode", "ExitWorktree", "Glob", "Grep", "LSP"),
    *("ListMcpResourcesTool", "Monitor", "NotebookEdit", "PowerShell", "Read"),
    *("ReadMcpResourceTool", "SendMessage", "Skill", "TaskCreate", "TaskGet", "TaskList"),
    *("TaskOutput", "TaskStop", "TaskUpdate", "TodoWrite", "ToolSearch", "WebFetch", "WebSearch"),
    *("DeferredToolPlaceholder", "ListAgents", "ReportFindings", "ScheduleWakeup", "Workflow"),
    "Write",
)
_MIN_SIMILARITY = 0.75  # This catches two swapped letters in a name of four.


class AgentTools:
    """The tools of one agent, as far as its options reveal them."""

    def __init__(
        self, config: AdapterConfig[Any], schemas: Mapping[str, Schema], options: ClaudeAgentOptions
    ) -> None:
        self._config, self._given_schemas, self._env = config, schemas, options.env
        self._listed_schemas: dict[str, Schema] = {}
        servers = options.mcp_servers if isinstance(options.mcp_servers, Mapping) else {}
        self._servers: dict[str, Any] = {f"mcp__{_sanitized(k)}__": v for k, v in servers.items()}
        self._in_process = [at for at, each in self._servers.items() if each.get("type") == "sdk"]
        offered = options.tools if isinstance(options.tools, list) else []
        rules = [*offered, *options.allowed_tools, *options.disallowed_tools]
        known = [*BUILT_IN, *(rule.partition("(")[0] for rule in rules)]
        config.add_tools(known)
        for name in config.unmatched:
            if not name.startswith("mcp__") or "*" in name or name.count("__") < 2:
                raise _with_allowed_tools_hint(config.no_such_tool(name, known))

    async def check_names(self, called: str) -> None:
        """Raises `ConfigError` if the options name a tool that does not seem to exist.

        An in-process MCP server's tools can be listed. Other tools cannot, so an unknown name is
        refused only if it looks like a misspelling of `called`, the tool being called now.
        """
        if not self._config.unmatched:
            return
        for prefix in self._in_process:
            if not any(tool.startswith(prefix) for tool in self._listed_schemas):
                await self._list_tools(prefix)
            tools = [tool for tool in self._listed_schemas if tool.startswith(prefix)]
            self._config.add_tools(tools)
            if unknown := [name for name in self._config.unmatched if name.startswith(prefix)]:
                raise self._config.no_such_tool(unknown[0], tools)
        self._config.add_tools([called])
        for name in self._config.unmatched:
            if _are_similar(name, called):
                raise _with_allowed_tools_hint(self._config.no_such_tool(name, [called]))

    async def schema(self, tool: str) -> Schema:
        """Returns a tool's schema from the options or its in-process MCP server, or else {}."""
        if tool in self._given_schemas:
            return self._given_schemas[tool]
        for prefix in self._in_process:
            if tool.startswith(prefix) and tool not in self._listed_schemas:
                await self._list_tools(prefix)
        return self._listed_schemas.get(tool, {})

    def target(self, tool: str, folder: str) -> _targets.CallTarget:
        """Returns the system that a tool acts on. `folder` is the call's working directory."""
        servers = (each for at, each in self._servers.items() if tool.startswith(at))
        server: Mapping[str, Any] = next(servers, {})
        if "url" in server:
            return _targets.of_url(server["url"], server.get("headers", {}))
        command = [server.get("command") or server.get("name") or "Claude Code"]
        # Other inherited variables differ from one pod or job to the next.
        inherited = {name: value for name, value in os.environ.items() if is_place_name(name)}
        environment = {**inherited, **self._env, **server.get("env", {})}
        process = _targets.of_process([*command, *server.get("args", ())], folder, environment)
        if "instance" not in server:
            return process
        # The handlers of an in-process server hold the objects that its tools act on.
        code = _targets.of_code(None, server["instance"])
        return replace(code, label=process.label, details=[*process.details, code.details])

    async def _list_tools(self, prefix: str) -> None:
        async with McpClient(self._servers[prefix]["instance"]) as client:
            cursor = None
            while True:
                page = await client.list_tools(cursor=cursor)
                for tool in page.tools:
                    self._listed_schemas[prefix + _sanitized(tool.name)] = tool.input_schema
                if not (cursor := page.next_cursor):
                    return


def _sanitized(name: str) -> str:
    """Returns an MCP server's or tool's name as Claude Code writes it in the full tool name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _are_similar(one: str, other: str) -> bool:
    """Returns whether two `mcp__server__tool` names are alike in both the server and the tool."""
    ones, others = (name.casefold().split("__", 2) for name in (one, other))
    return len(ones) == len(others) and all(
        SequenceMatcher(None, *pair).ratio() >= _MIN_SIMILARITY
        for pair in zip(ones, others, strict=True)
    )


def _with_allowed_tools_hint(error: ConfigError) -> ConfigError:
    return ConfigError(f"{error} If that tool does exist, name it in `allowed_tools` too.")
