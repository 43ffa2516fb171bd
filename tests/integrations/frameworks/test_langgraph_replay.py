import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.docs.pages import ROOT
from tests.integrations.frameworks.graph import Shop, call

RECORDED = "This call has already run, and was not run again.\nRefunded 900."


def approved(gate, shop):
    """The config of the checkpoint at which the shop paused."""
    gate.api_decide(shop.start()[0]["approval_id"])
    return shop.graph.get_state(shop.thread).config


@pytest.mark.parametrize("kind", ["node", "agent-async"])
def test_time_travel_gets_the_recorded_result(gate, kind):
    shop = Shop(kind, [call()])
    paused = approved(gate, shop)

    assert shop.run() == "Refunded 900."
    assert shop.run(config=paused) == RECORDED
    fork = shop.graph.update_state(paused, None, as_node="__copy__")
    assert shop.run(config=fork) == RECORDED
    assert shop.ran == [900]


def test_arguments_changed_in_the_state_are_not_covered_by_the_approval(gate):
    shop = Shop("node", [call()])
    paused = approved(gate, shop)
    message = shop.graph.get_state(paused).values["messages"][-1]
    message.tool_calls[0]["args"]["cents"] = 9000

    shop.graph.update_state(paused, {"messages": [message]}, as_node="model")

    assert shop.run()[0]["status"] == "WAITING"
    assert [each["params"] for each in gate.pending()] == [{"cents": 9000}]
    assert shop.ran == []


@pytest.mark.parametrize("kind", ["node", "agent"])
def test_a_resume_that_overlaps_another_pauses_and_runs_nothing(gate, kind):
    shop, second = Shop(kind, [call()]), []
    approved(gate, shop)
    with ThreadPoolExecutor() as other:
        shop.during = lambda: second.extend(other.submit(shop.run).result())
        assert shop.run() == "Refunded 900."

    assert [each["status"] for each in second] == ["STARTED"]
    assert shop.run() == "Refunded 900."
    assert shop.ran == [900]


def test_of_many_resumes_at_once_one_runs_the_tool(gate):
    shop = Shop("agent", [call()])
    approved(gate, shop)

    async def race():
        await asyncio.gather(*(shop.graph.ainvoke(None, shop.thread) for _ in range(4)))

    asyncio.run(race())

    assert shop.run().endswith("Refunded 900.")
    assert shop.ran == [900]


@pytest.mark.parametrize("kind", ["node", "agent"])
def test_an_id_that_the_model_uses_again_is_a_new_call(gate, kind):
    shop = Shop(kind, [call()], [call()])
    approved(gate, shop)

    [again] = shop.run()
    assert shop.ran == [900]

    gate.api_decide(again["approval_id"])
    assert shop.run() == "Refunded 900.|Refunded 900."


def test_a_stream_shows_the_pause_and_no_answer_for_the_paused_call(gate):
    shop = Shop("node", [call()])

    async def stream():
        given, modes = {"messages": ["Help."]}, ["messages", "updates"]
        return [each async for each in shop.graph.astream(given, shop.thread, stream_mode=modes)]

    events = asyncio.run(stream())

    assert [data[0].type for mode, data in events if mode == "messages"] == ["ai"]
    assert events[-1][1]["__interrupt__"][0].value["hitl"][0]["tool"] == "refund"


def test_a_subagent_pauses_the_graph_that_called_it(gate):
    inner = Shop("agent", [call()])
    inner.graph.checkpointer = None

    def delegate(task: str) -> str:
        """Delegates."""
        return inner.graph.invoke({"messages": [task]})["messages"][-1].text

    outer = Shop("node", [call("delegate", task="Go.")], tools=[delegate], ungated=["delegate"])
    approved(gate, outer)

    assert outer.run() == "Refunded 900."
    assert inner.ran == [900]


def test_another_process_resumes_from_sqlite(gate, tmp_path):
    file = str(tmp_path / "threads.db")
    with SqliteSaver.from_conn_string(file) as saver:
        shop = Shop("agent", [call()], saver=saver)
        paused = approved(gate, shop)

        program = [sys.executable, "-m", "tests.integrations.frameworks.graph", file]
        assert json.loads(subprocess.check_output(program, cwd=ROOT)) == ["Refunded 900.", [900]]

        assert shop.run(config=paused) == RECORDED
        assert shop.ran == []
