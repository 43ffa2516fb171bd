"""Withdraws the paused calls of a thread that has moved on, since no resume will run them.

Such a thread may never enter the tools' node again. So a callback, which LangChain adds to every
run in the process, looks at the messages that each node starts with. If a user's message
follows the model's last calls, that node may still be the one that runs them. So those are
withdrawn as the node ends, and only if it has taken no call to a gate.
"""

import threading
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakSet

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.prebuilt.tool_node import ToolCallRequest

from hitl.client._gate import Gate, Step
from hitl.client._stops import Pending
from hitl.client._visit import ToolUse
from hitl.integrations._terms import tool_use_id
from hitl.integrations.langgraph._uses import Turn, identity_of, lists_in, turn_of

_MOST_THREADS = 10_000

_Key = tuple[Turn, str | None]
"""The message that made a call, and the call's id in it."""


class _Pause(NamedTuple):
    tool_use_id: str
    said_before: set[Turn]
    """The user's messages that already followed the call when it paused."""


class _Doubt(NamedTuple):
    """Calls to withdraw when a node ends."""

    thread: str
    owner: "PausedCalls"
    calls: dict[_Key, str]


_lock = threading.Lock()
_of_each_gate = WeakSet["PausedCalls"]()
_doubts_by_run: dict[UUID, list[_Doubt]] = {}


def note_gate_reached(request: ToolCallRequest) -> None:
    """The thread is running its tools, so the model's last calls are still wanted."""
    thread = str(request.runtime.config.get("configurable", {}).get("thread_id"))
    with _lock:
        for doubts in _doubts_by_run.values():
            doubts[:] = [each for each in doubts if each.thread != thread]


class PausedCalls:
    """The calls that one gate has paused. Another process's are recognised by their messages."""

    def __init__(self, gate: Gate, ungated: Collection[str]) -> None:
        self._gate, self._ungated = gate, ungated
        self._by_thread: dict[str, dict[_Key, _Pause]] = {}
        with _lock:
            _of_each_gate.add(self)

    def note(self, request: ToolCallRequest, use: ToolUse, step: Step) -> list[str]:
        """Returns the `tool_use_id` that this call had, if its arguments were changed since."""
        thread = str(request.runtime.config["configurable"]["thread_id"])
        key = turn_of(request)[0], request.tool_call["id"]
        with _lock:
            paused = self._by_thread.pop(thread, {})
            earlier = paused.pop(key, None)
            if isinstance(step, Pending) and use.tool_use_id:
                paused[key] = _Pause(use.tool_use_id, _latest_user_messages(request.state))
            if paused:
                self._by_thread[thread] = paused
            if len(self._by_thread) > _MOST_THREADS:
                del self._by_thread[next(iter(self._by_thread))]
        # With no message to tell turns apart, the earlier one may be another call.
        if earlier and earlier.tool_use_id != use.tool_use_id and key[0] is not None:
            return [earlier.tool_use_id]
        return []

    def withdraw_abandoned(self, thread: str, messages: Sequence[Any]) -> dict[_Key, str]:
        """Returns the calls that are abandoned too, unless the starting node runs them."""
        with _lock:
            paused = dict(self._by_thread.get(thread, {}))
            elsewhere = {key for each in _of_each_gate for key in each._by_thread.get(thread, ())}
        abandoned: dict[_Key, str] = {}
        doubtful: dict[_Key, str] = {}
        answered: set[str] = set()
        said: set[Turn] = set()
        model_spoke = False
        for position in reversed(range(len(messages))):
            if model_spoke and not paused:
                break
            match message := messages[position]:
                case ToolMessage():
                    answered.add(message.tool_call_id)
                case HumanMessage():
                    said.add(message.id or position)
                case AIMessage():
                    turn: Turn = message.id or position
                    for call in message.tool_calls:
                        key = turn, call["id"]
                        if pause := paused.get(key):
                            if model_spoke or key[1] in answered:
                                abandoned[key] = pause.tool_use_id
                            elif said - pause.said_before:
                                doubtful[key] = pause.tool_use_id
                        elif key in elsewhere or call["name"] in self._ungated:
                            continue
                        elif said and not model_spoke:
                            identity = identity_of(turn, call, call["args"])
                            doubtful[key] = tool_use_id(thread, identity)
                    model_spoke = True
        self.withdraw(thread, abandoned)
        return doubtful

    def withdraw(self, thread: str, calls: dict[_Key, str]) -> None:
        if calls and self._gate.withdraw(calls.values()):
            with _lock:
                for key in calls:
                    self._by_thread.get(thread, {}).pop(key, None)


def _latest_user_messages(state: Any) -> set[Turn]:
    """Those that follow the model's last message."""
    return {
        message.id or position
        for messages in lists_in(state)
        for position, message in takewhile(
            lambda each: not isinstance(each[1], AIMessage), reversed(list(enumerate(messages)))
        )
        if isinstance(message, HumanMessage)
    }


class _NodeRuns(BaseCallbackHandler):
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = ignore_custom_event = True

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, metadata: dict[str, Any] | None = None, **more: Any
    ) -> None:
        metadata = metadata or {}
        thread, node = metadata.get("thread_id"), metadata.get("langgraph_node")
        if thread is None or node is None or more.get("name") != node:
            return
        with _lock:
            gates = list(_of_each_gate)
        for messages in lists_in(inputs):
            for paused in gates:
                if calls := paused.withdraw_abandoned(str(thread), messages):
                    doubt = _Doubt(str(thread), paused, calls)
                    with _lock:
                        _doubts_by_run.setdefault(more["run_id"], []).append(doubt)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **more: Any) -> None:
        for doubt in _take_doubts(run_id):
            doubt.owner.withdraw(doubt.thread, doubt.calls)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **more: Any) -> None:
        if isinstance(error, Exception):
            self.on_chain_end(None, run_id=run_id)
        else:  # It was cancelled, perhaps on its way to the gate.
            _take_doubts(run_id)


def _take_doubts(run_id: UUID) -> list[_Doubt]:
    with _lock:
        return _doubts_by_run.pop(run_id, [])


_handler: ContextVar[BaseCallbackHandler | None] = ContextVar(
    "hitl_node_starts",
    default=_NodeRuns(),  # noqa: B039 (It has no state.)
)
register_configure_hook(_handler, inheritable=True)
