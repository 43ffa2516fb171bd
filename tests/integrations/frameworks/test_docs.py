import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from tests.docs.pages import blocks
from tests.integrations.frameworks import agent, graph

SECRET = "whsec_" + "A" * 32


def approve_the_printed_request(gate, capsys):
    [asked] = gate.pending()
    assert f"/approvals/{asked['approval_id']}\n" in capsys.readouterr().out
    gate.api_decide(asked["approval_id"])
    return asked


@pytest.fixture
def paused_graph(gate):
    names = {"model": graph.Scripted(turns=[[graph.call(order="A1", cents=900)]])}
    exec(blocks("docs/guides/frameworks.md#langgraph", "python")[0], names)
    return names


def test_a_poll_resumes_the_graph(gate, capsys, paused_graph):
    approve_the_printed_request(gate, capsys)

    exec(blocks("docs/guides/frameworks.md#langgraph", "python")[1], paused_graph)

    assert paused_graph["state"]["messages"][-1].text == "Refunded 900 cents on A1."


def test_a_webhook_resumes_the_graph(gate, capsys, paused_graph, monkeypatch):
    monkeypatch.setenv("HITL_WEBHOOK_SECRET", SECRET)
    exec(blocks("docs/guides/frameworks.md#langgraph", "python")[2], paused_graph)
    asked, now = approve_the_printed_request(gate, capsys), datetime.now(UTC)
    body = json.dumps({"type": "approval.approved", "data": asked})
    headers = {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(SECRET).sign("msg_1", now, body),
    }

    for _ in range(2):
        paused_graph["on_webhook"](body.encode(), headers)

    state = paused_graph["agent"].get_state(paused_graph["thread"])
    assert state.values["messages"][-1].text == "Refunded 900 cents on A1."


def test_the_pydantic_ai_example_pauses_and_goes_on(gate, capsys):
    start, resume = blocks("docs/guides/frameworks.md#pydanticai", "python")
    names = {"model": agent.scripted([agent.call(order="A1", cents=900)])}

    # `run_sync` leaves an event loop behind in its thread.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(exec, start, names).result()
        approve_the_printed_request(gate, capsys)
        thread.submit(exec, resume, names).result()

    assert names["result"].output == "Refunded 900 cents on A1."


@pytest.mark.parametrize("extra", ["langgraph", "pydantic-ai", "claude-agent-sdk"])
def test_a_missing_framework_names_its_extra(extra, monkeypatch):
    package = extra.replace("-", "_")
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"hitl.integrations.{package}", raising=False)

    with pytest.raises(ImportError, match=rf"hitl-engine\[{extra}\]"):
        importlib.import_module(f"hitl.integrations.{package}")
