"""A scripted chat model and two tools, in either kind of graph.

As a program, it resumes the thread in a SQLite file, and prints what ran and the last answer.
"""

import asyncio
import json
import sys
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from pydantic import AfterValidator

from hitl.client import Client
from hitl.integrations.langgraph import Gate


def call(name="refund", id="call_0", **args):
    return {"name": name, "id": id, "args": args or {"cents": 900}}


class Scripted(BaseChatModel):
    """Makes each turn's calls, and then says what it was told."""

    turns: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *more, **options):
        turn = sum(isinstance(message, AIMessage) for message in messages)
        if turn < len(self.turns):
            reply = AIMessage("The parcel was lost.", tool_calls=self.turns[turn])
        else:
            reply = AIMessage("|".join(m.text for m in messages if isinstance(m, ToolMessage)))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def even(cents):
    if cents % 2:
        raise ValueError("must be even")
    return cents


class Shop:
    def __init__(self, kind, *turns, tools=(), saver=None, node=None, later=(), **options):
        self.ran, self.during = [], lambda: None
        self.thread = {"configurable": {"thread_id": "ticket-7"}}
        self._async = kind.endswith("async")

        def refund(cents: Annotated[int, AfterValidator(even)], card: str = "") -> str:
            """Refund."""
            self.ran.append(cents)
            self.during()
            return f"Refunded {cents}."

        def lookup(order: str) -> str:
            """Look up."""
            self.ran.append(order)
            return f"Found {order}."

        model, tools = Scripted(turns=turns), [refund, lookup, *tools]
        gate, saver = Gate(Client(retries=0), **options), saver or InMemorySaver()
        if kind.startswith("agent"):
            self.graph = create_agent(
                model, tools, middleware=[gate.middleware(), *later], checkpointer=saver
            )
            return
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", gate.tool_node(tools, **node or {}))
        graph.add_edge(START, "model").add_edge("tools", "model")
        self.graph = graph.add_conditional_edges("model", tools_condition).compile(saver)

    def start(self):
        return self.run({"messages": [("user", "Help.")]})

    def run(self, given=None, config=None):
        """The model's last words, or else the calls that the graph waits for."""
        if self._async:
            state = asyncio.run(self.graph.ainvoke(given, config or self.thread))
        else:
            state = self.graph.invoke(given, config or self.thread)
        pauses = state.get("__interrupt__", [])
        return [c for pause in pauses for c in pause.value["hitl"]] or state["messages"][-1].text


if __name__ == "__main__":
    with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
        shop = Shop("agent", [call()], saver=saver)
        print(json.dumps([shop.run(), shop.ran]))
