"""What the gate is told of a tool call."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolCall
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.prebuilt import ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest

from hitl.client import _binding
from hitl.client._visit import ToolUse
from hitl.errors import ConfigError
from hitl.integrations._terms import Background, Terms

Turn = str | int | None


def use_of(
    request: ToolCallRequest, tool: BaseTool, terms: Terms[ToolRuntime[Any, Any]]
) -> ToolUse:
    call = request.tool_call
    thread = request.runtime.config.get("configurable", {}).get("thread_id")
    if thread is None:
        raise ConfigError(
            "A gated graph must be able to pause. Compile it with a checkpointer, "
            'and run it with {"configurable": {"thread_id": ...}}.'
        )
    terms.check_names(each.name for each in (tool, *request.runtime.tools))
    schema = _schema(tool)
    params = _params(tool, schema, call["args"])
    turn, background = turn_of(request)
    return terms.use(
        request.runtime,
        conversation=str(thread),
        identity=identity_of(turn, call, params),
        tool=call["name"],
        params=params,
        schema=schema,
        background=background,
        detect_target=lambda: _target(tool, request.runtime),
    )


def identity_of(turn: Turn, call: ToolCall, params: dict[str, Any]) -> object:
    return [turn, call["id"], call["name"], params]


def _target(tool: BaseTool, runtime: ToolRuntime[Any, Any]) -> _binding.Binding | None:
    """A thread may be resumed by a graph with other tools, or in another context."""
    settings = {
        name: value
        for name, value in runtime.config.get("configurable", {}).items()
        if not name.startswith(("__", "checkpoint_", "langgraph_"))
    }
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    return _binding.of_code(function or tool._run, context=runtime.context, config=settings)


def _schema(tool: BaseTool) -> dict[str, Any]:
    """As the model sees it, which is without injected arguments."""
    if isinstance(tool.args_schema, dict):
        return tool.args_schema
    takes_any = getattr(tool.args_schema, "model_config", {}).get("extra") == "allow"
    return {**convert_to_openai_function(tool)["parameters"], "additionalProperties": takes_any}


def _params(tool: BaseTool, schema: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    """LangChain ignores other arguments. A made-up `dry_run` must not reassure a reviewer."""
    if isinstance(tool.args_schema, dict) or schema["additionalProperties"]:
        return args
    return {name: value for name, value in args.items() if name in schema.get("properties", ())}


def turn_of(request: ToolCallRequest) -> tuple[Turn, Background]:
    """The name of the message that made the call, and what led to it.

    Some models number their calls afresh each turn, so a call's id is not enough to know it by.
    A checkpoint's or a task's id would not do: time travel changes both.
    """
    agent = request.runtime.config.get("metadata", {}).get("lc_agent_name")
    for messages in lists_in(request.state):
        for position, message in reversed(list(enumerate(messages))):
            if isinstance(message, AIMessage) and any(
                call["id"] == request.tool_call["id"] for call in message.tool_calls
            ):
                said = [each.text for each in messages[:position] if isinstance(each, HumanMessage)]
                reasoning = message.text or _thinking(message)
                return message.id or position, Background(agent or message.name, said, reasoning)
    return None, Background(agent)


def _thinking(message: AIMessage) -> str:
    blocks = message.content_blocks
    return "\n".join(each.get("reasoning", "") for each in blocks if each["type"] == "reasoning")


def lists_in(state: Any) -> list[list[Any] | tuple[Any, ...]]:
    """A state is a list of messages, or keeps one under some key or attribute."""
    if isinstance(state, list):
        return [state]
    if not isinstance(state, Mapping):
        names = getattr(state, "__dataclass_fields__", None) or getattr(state, "__dict__", ())
        state = {name: getattr(state, name) for name in names}
    usual_first = sorted(state, key=lambda name: (name != "messages", str(name)))
    return [state[name] for name in usual_first if isinstance(state[name], list | tuple)]
