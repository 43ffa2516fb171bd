"""An agent loop whose tool node calls `interrupt`, behind Flask."""

import operator
import os
from itertools import chain
from queue import LifoQueue
from typing import Annotated, TypedDict

import psycopg
from flask import Flask, request
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from psycopg.rows import dict_row

from benchmarks.compare import conversation, ledger
from benchmarks.compare.sender import SENDERS


class Whole(TypedDict):
    messages: Annotated[list, operator.add]


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda state, writes: list(chain(state, *writes)))]


def adding(*messages):
    """Each is wrapped, or it would become a LangChain message, which is larger and slower."""
    return {"messages": [{"raw": message} for message in messages]}


def model(state):
    return adding(conversation.next_reply([each["raw"] for each in state["messages"]]))


def tools(state, config):
    call = conversation.call_in(state["messages"][-1]["raw"])
    if call["name"] == "look_up":
        return Command(update=adding(conversation.looked_up(call)), goto="model")
    approved = interrupt(call) == "approved"
    result = ledger.refund(config["configurable"]["thread_id"]) if approved else "Rejected"
    return Command(update=adding(conversation.result_of(call, result)), goto=END)


def saver(database_url):
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    return PostgresSaver(psycopg.connect(database_url, **options))


def graph(state, checkpointer):
    builder = StateGraph(state).add_node(model).add_node(tools).add_edge("model", "tools")
    builder.add_conditional_edges(
        START, lambda now: "model" if len(now["messages"]) % 2 else "tools"
    )
    return builder.compile(checkpointer)


class Graphs:
    """A saver takes one query at a time, even from a connection pool, so the pool is of savers."""

    def __init__(self, database_url):
        self._free = LifoQueue()
        for _ in range(SENDERS):
            checkpointer = saver(database_url)
            self._free.put({kind.__name__: graph(kind, checkpointer) for kind in (Whole, Deltas)})

    def invoke(self, name, thread_id, given):
        graphs = self._free.get()
        try:
            return graphs[name].invoke(given, {"configurable": {"thread_id": thread_id}})
        finally:
            self._free.put(graphs)


def create_app():
    app, graphs = Flask(__name__), Graphs(os.environ["DATABASE_URL"])

    @app.post("/<name>/<thread_id>")
    def start(name, thread_id):
        messages = conversation.conversation(request.json["seed"])[: request.json["messages"]]
        (waiting,) = graphs.invoke(name, thread_id, adding(*messages))["__interrupt__"]
        return waiting.value

    @app.post("/<name>/<thread_id>/decision")
    def decide(name, thread_id):
        graphs.invoke(name, thread_id, Command(resume=request.json["decision"]))
        return {}

    return app


def migrate(database_url):
    saver(database_url).setup()
