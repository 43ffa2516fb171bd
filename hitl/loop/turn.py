"""The request body for a workflow's next reply.

JOINED: What each stop reason means for the workflow.
"""

from datetime import timedelta
from itertools import takewhile
from typing import Any

from hitl import tracing
from hitl.engine import Engine
from hitl.engine.workflows import batches, model_turn
from hitl.engine.workflows.model_turn import ModelRequest, Usage
from hitl.loop.client import Json, ModelClient, ModelReply, fail_after_max_delays
from hitl.loop.errors import PermanentModelError
from hitl.records import batched_turns
from hitl.records.forks import THINKING
from hitl.records.transcripts import Message, as_sent
from hitl.store.tables import Awaits, JobRow
from hitl.text import to_json

_CACHE = {"type": "ephemeral"}
# Every current model can write this many.
_ROOMY_MAX_TOKENS = 64_000
# The API looks this far back from a breakpoint for what it has cached.
_LOOKBACK_BLOCKS = 20


def build_request(question: ModelRequest) -> dict[str, Any]:
    """One cache breakpoint serves every workflow of the agent, and one follows the conversation."""
    agent = question.agent
    messages = _messages(question)
    request: dict[str, Any] = {
        "model": agent.model,
        "max_tokens": _max_tokens(question),
        "messages": messages,
    }
    # A batched turn would pay to cache a conversation that expires before its next turn.
    if not agent.batch:
        request |= {"messages": _within_reach_of_the_cache(messages), "cache_control": _CACHE}
    if agent.thinking:
        request["thinking"] = agent.thinking
    if agent.tools:
        request["tools"] = agent.tools
    if agent.system:
        request["system"] = [{"type": "text", "text": agent.system, "cache_control": _CACHE}]
    elif agent.tools:
        request["tools"] = [*agent.tools[:-1], agent.tools[-1] | {"cache_control": _CACHE}]
    return request


def sends_thinking(question: ModelRequest) -> bool:
    """Whether the request gives the model any of its earlier thinking back."""
    return any(b["type"] in THINKING for each in _messages(question) for b in each["content"])


def _messages(question: ModelRequest) -> list[Message]:
    messages = (
        _sendable(as_sent(message), with_thinking=position >= question.workflow.thinking_from)
        for position, message in enumerate(question.transcript.messages)
    )
    return [message for message in messages if message["content"]]


def _within_reach_of_the_cache(messages: list[Message]) -> list[Message]:
    """After a turn of many calls, marks where the previous request ended."""
    match messages:
        case [*older, {"role": "user", "content": [*blocks, last]} as asked, reply, results] if (
            len(reply["content"]) + len(results["content"]) >= _LOOKBACK_BLOCKS
        ):
            marked = asked | {"content": [*blocks, last | {"cache_control": _CACHE}]}
            return [*older, marked, reply, results]
    return messages


def _max_tokens(question: ModelRequest) -> int:
    """Doubles after each reply that could not be used, which is usually one that was cut off."""
    usual = question.agent.max_tokens
    return max(usual, min(usual << question.workflow.repeats, _ROOMY_MAX_TOKENS))


def _sendable(message: Message, *, with_thinking: bool) -> Message:
    """Leaves out what the model can write but the API refuses: blank text, and final thinking.

    A thinking block is bound to all that precedes it, so blank text before one keeps its place.
    """
    last_first: list[dict[str, Any]] = []
    thinking_follows = False
    for block in reversed(message["content"]):
        if block["type"] in THINKING:
            if with_thinking and last_first:
                last_first.append(block)
                thinking_follows = True
        elif block["type"] != "text" or block["text"].strip():
            last_first.append(block)
        elif thinking_follows:
            last_first.append(block | {"text": block["text"] or " "})
    return message | {"content": last_first[::-1]}


MAX_DISCARDS = 3
MAX_CONTINUATIONS = 10
MAX_BATCH_TRIES = 3
# The API's 24 hours, and the five for which it may have refused to take the batch.
_LONGEST_BATCH = timedelta(hours=32)

_USABLE = {
    "tool_use": Awaits.RESULTS,
    "end_turn": Awaits.INPUT,
    "stop_sequence": Awaits.INPUT,
    "pause_turn": Awaits.CONTINUATION,
    "compaction": Awaits.CONTINUATION,
}
_WORTH_ASKING_AGAIN = {
    "max_tokens": "Ask for less, or raise the agent's max_tokens and start a new workflow.",
    "schema_enforcement_failed": "It did not fit a tool's schema.",
}
_FINAL = {
    "refusal": "The model refused",
    "model_context_window_exceeded": "The conversation outgrew the model's context window",
}


def ask_model(engine: Engine, model: ModelClient, job: JobRow, *, can_batch: bool = False) -> None:
    question = model_turn.prepare(engine, job)
    if question is None:
        return
    reply = None
    try:
        if can_batch and question.agent.batch:
            reply = _ask_in_a_batch(engine, question)
        else:
            reply = _ask(model, question)
        if reply:
            _act_on(engine, question, reply)
    except PermanentModelError as error:
        if error.is_about_thinking and sends_thinking(question):
            model_turn.drop_thinking(engine, question)
        else:
            usage = reply.usage if reply else Usage()
            model_turn.give_up(engine, question, error.cause, error.detail, usage)


def _ask(model: ModelClient, question: ModelRequest) -> ModelReply:
    name = question.agent.model
    with (
        fail_after_max_delays(question.job),
        tracing.child_span(f"chat {name}", _about(name)) as step,
    ):
        reply = model(build_request(question))
        step.attributes |= _about(name, reply)
        return reply


def _ask_in_a_batch(engine: Engine, question: ModelRequest) -> ModelReply | None:
    """None while there is no reply yet. The job is then parked."""
    turn, setback = question.batched, ""
    match turn and turn.packed_outcome and batched_turns.unpack(turn.packed_outcome):
        case {"reply": fields}:
            reply = ModelReply(**fields | {"usage": Usage(**fields["usage"])})
            name = question.agent.model
            assert turn
            tracing.record_past_span(
                f"chat {name}", turn.queued_at, question.asked_at, _about(name, reply)
            )
            return reply
        case {"cause": cause, "detail": detail, "is_about_thinking": True}:
            raise PermanentModelError(cause, detail, is_about_thinking=True)
        case {"cause": cause, "detail": detail}:
            raise PermanentModelError(cause, detail)
        case {"setback": why}:
            setback = why
        case _ if turn and question.asked_at < turn.queued_at + _LONGEST_BATCH:
            batches.keep_waiting(engine, question)
            return None
        case _ if turn:
            setback = "Its batch gave no result in time."
    if turn and turn.tries >= MAX_BATCH_TRIES:
        raise PermanentModelError(f"{MAX_BATCH_TRIES} batches in a row gave no reply", setback)
    batches.queue(engine, question, build_request(question), setback)
    return None


def _about(model: str, reply: ModelReply | None = None) -> tracing.Attributes:
    """In OpenTelemetry's words."""
    known: tracing.Attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": model,
    }
    if reply:
        known["gen_ai.response.finish_reasons"] = [reply.stop_reason]
        known["gen_ai.usage.input_tokens"] = reply.usage.input
        known["gen_ai.usage.output_tokens"] = reply.usage.output
    return known


def _act_on(engine: Engine, question: ModelRequest, reply: ModelReply) -> None:
    stop, blocks = reply.stop_reason, reply.blocks
    awaits = _USABLE.get(stop)
    if awaits is None and stop not in _WORTH_ASKING_AGAIN:
        details = f" Details: {to_json(reply.stop_details)}" if reply.stop_details else ""
        cause = _FINAL.get(stop, "The model stopped for a reason that hitl does not know")
        raise PermanentModelError(cause, f"Its stop reason was `{stop}`.{details}")
    if awaits is Awaits.CONTINUATION and (pauses := _pauses(question)) >= MAX_CONTINUATIONS:
        raise PermanentModelError(
            "The model keeps pausing", f"It paused {pauses + 1} times in a row."
        )
    if awaits and blocks is not None and _can_be_answered(question, blocks, awaits):
        model_turn.store_reply(engine, question, blocks, reply.usage, awaits)
    elif question.workflow.repeats < MAX_DISCARDS:
        model_turn.discard_reply(engine, question, stop, reply.usage)
    else:
        flaw = _WORTH_ASKING_AGAIN.get(stop, "Its tool calls were malformed.")
        raise PermanentModelError(
            "The model's replies cannot be used", f"The last stopped with `{stop}`. {flaw}"
        )


def _pauses(question: ModelRequest) -> int:
    """In a row, and since the last retry."""
    latest_first = reversed(question.transcript.messages)
    replies = takewhile(lambda message: message["role"] == "assistant", latest_first)
    return min(len(list(replies)), question.workflow.turns)


def _can_be_answered(question: ModelRequest, blocks: list[Json], awaits: Awaits) -> bool:
    """Tools run only under `tool_use`, and each id gets exactly one result."""
    calls = [block for block in blocks if block["type"] == "tool_use"]
    earlier = {
        block["id"]
        for message in question.transcript.messages
        for block in message["content"]
        if block["type"] == "tool_use"
    }
    return (
        bool(calls) == (awaits is Awaits.RESULTS)
        and len({call["id"] for call in calls} - earlier) == len(calls)
        # The API would not take any other back.
        and all(isinstance(call["input"], dict) for call in calls)
    )
