"""The request body for a workflow's next reply."""

from typing import Any

from hitl.engine.converse import Question
from hitl.workflows.transcript import Message

_CACHE = {"type": "ephemeral"}
# Every current model can write this many.
_ROOMY_MAX_TOKENS = 64_000
# The API looks this far back from a breakpoint for what it has cached.
_LOOKBACK_BLOCKS = 20


def request_for(question: Question) -> dict[str, Any]:
    """One cache breakpoint serves every workflow of the agent, and one follows the conversation."""
    agent = question.agent
    messages = [sent for each in question.transcript.messages if (sent := _sendable(each))]
    request: dict[str, Any] = {
        "model": agent.model,
        "max_tokens": _max_tokens(question),
        "messages": messages,
    }
    # A batched turn would pay to cache a conversation that expires before its next turn.
    if not agent.batch:
        request |= {"messages": _within_reach_of_the_cache(messages), "cache_control": _CACHE}
    if agent.tools:
        request["tools"] = agent.tools
    if agent.system:
        request["system"] = [{"type": "text", "text": agent.system, "cache_control": _CACHE}]
    elif agent.tools:
        request["tools"] = [*agent.tools[:-1], agent.tools[-1] | {"cache_control": _CACHE}]
    return request


def _within_reach_of_the_cache(messages: list[Message]) -> list[Message]:
    """After a turn of many calls, marks where the previous request ended."""
    match messages:
        case [*older, {"role": "user", "content": [*blocks, last]} as asked, reply, results] if (
            len(reply["content"]) + len(results["content"]) >= _LOOKBACK_BLOCKS
        ):
            marked = asked | {"content": [*blocks, last | {"cache_control": _CACHE}]}
            return [*older, marked, reply, results]
    return messages


def _max_tokens(question: Question) -> int:
    """Doubles after each reply that could not be used, which is usually one that was cut off."""
    usual = question.agent.max_tokens
    return max(usual, min(usual << question.workflow.repeats, _ROOMY_MAX_TOKENS))


def _sendable(message: Message) -> Message | None:
    """The model can write empty text, end on thinking or write nothing. The API takes none back."""
    content = [
        each for each in message["content"] if each["type"] != "text" or each["text"].strip()
    ]
    while content and content[-1]["type"] in ("thinking", "redacted_thinking"):
        content.pop()
    return message | {"content": content} if content else None
