"""Takes each tool call of a graph through the gate."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest

from hitl.client import AsyncClient, Client, _gate
from hitl.client._gate import Go, wait_after
from hitl.client._visit import ToolUse
from hitl.integrations._pausing import Stop, awaited, fault
from hitl.integrations._terms import Metadata, Terms
from hitl.integrations.langgraph._abandoned import PausedCalls, note_gate_reached
from hitl.integrations.langgraph._interrupts import (
    GatheringNode,
    apart,
    discard_resume_values,
    halt,
)
from hitl.integrations.langgraph._runs import Output, Run
from hitl.integrations.langgraph._uses import use_of

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware

Runtime = ToolRuntime[Any, Any]


class Gate:
    """Gives a `ToolNode`, or middleware for `create_agent`, whose tools run only once cleared.

    `risk_tiers` and `sensitive` are by tool name. Tools in `ungated` run without asking.
    The workflow is the thread, unless `workflow_id` names another. A run with no result after
    `timeout` seconds has an unknown outcome. `target` names what the tools act on, in place of
    what is detected from their objects and the run's context.
    `agent` replaces the name that is detected, and `metadata` is for rules and reviewers.
    """

    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        *,
        risk_tiers: Mapping[str, str] | None = None,
        sensitive: Mapping[str, Collection[str]] | None = None,
        ungated: Collection[str] = (),
        workflow_id: str | Callable[[Runtime], str] | None = None,
        requested_by: str | Callable[[Runtime], str | None] | None = None,
        target: str | Callable[[Runtime], str] | None = None,
        agent: str | Callable[[Runtime], str | None] | None = None,
        metadata: Metadata | Callable[[Runtime], Metadata] = None,
        timeout: float = 900,
    ) -> None:
        self._gate = _gate.Gate(client)
        self._terms = Terms(
            risk_tiers,
            sensitive,
            ungated,
            workflow_id,
            requested_by,
            timeout,
            target,
            agent=agent,
            metadata=metadata,
        )
        self._paused = PausedCalls(self._gate, self._terms.ungated)

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
        """In place of `ToolNode(tools, **options)`."""
        node = GatheringNode(
            tools, wrap_tool_call=self._call, awrap_tool_call=self._acall, **options
        )
        self._terms.add_tools(node.tools_by_name)
        return node

    def middleware(self) -> "AgentMiddleware[Any, Any]":
        """For LangChain's `create_agent`. Later middleware cannot change or repeat a call."""
        from langchain.agents.middleware import AgentMiddleware

        hooks = {
            "wrap_tool_call": staticmethod(self._call),
            "awrap_tool_call": staticmethod(self._acall),
        }
        middleware: AgentMiddleware[Any, Any] = type("HitlGate", (AgentMiddleware,), hooks)()
        return middleware

    def _call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Output]
    ) -> Output:
        note_gate_reached(request)
        if request.tool_call["name"] in self._terms.ungated:
            with apart():
                return handler(request)
        if request.tool is None:
            return _unknown(request)
        use = use_of(request, request.tool, self._terms)
        step = self._gate.enter(use)
        self._gate.withdraw(self._paused.note(request, use, step))
        if not isinstance(step, Go):
            return _stopped(request, use, step)
        discard_resume_values()
        run = Run(request, request.tool, use, step)
        try:
            with apart(), run.watched():
                output = handler(run.request)
        except BaseException as error:
            step.report(*run.raised(error), wait=wait_after(error))
            raise
        step.report(*run.returned(output))
        return run.with_notice(output)

    async def _acall(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        note_gate_reached(request)
        if request.tool_call["name"] in self._terms.ungated:
            with apart():
                return await handler(request)
        if request.tool is None:
            return _unknown(request)
        use = use_of(request, request.tool, self._terms)
        step = await self._gate.aenter(use)
        await self._gate.awithdraw(self._paused.note(request, use, step))
        if not isinstance(step, Go):
            return _stopped(request, use, step)
        discard_resume_values()
        run = Run(request, request.tool, use, step)
        try:
            with apart(), run.watched():
                output = await handler(run.request)
        except BaseException as error:
            await step.areport(*run.raised(error), wait=wait_after(error))
            raise
        await step.areport(*run.returned(output))
        return run.with_notice(output)


def _unknown(request: ToolCallRequest) -> ToolMessage:
    """It is not passed on, since later middleware could supply a tool of that name."""
    name, call_id = request.tool_call["name"], request.tool_call["id"]
    valid = ", ".join(tool.name for tool in request.runtime.tools)
    words = f"This call was not run: {name} is not a valid tool. Try one of [{valid}]."
    return ToolMessage(words, name=name, tool_call_id=call_id, status="error")


def _stopped(request: ToolCallRequest, use: ToolUse, stop: Stop) -> ToolMessage:
    if cause := fault(use, stop) or awaited(use, stop):
        halt(cause)
    return ToolMessage(
        stop.message,
        name=use.tool,
        tool_call_id=request.tool_call["id"],
        status="error" if stop.is_error else "success",
    )
