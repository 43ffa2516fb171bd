"""The recipe for the OpenAI Agents SDK, with the real package and a scripted model."""

import asyncio

import pytest

from tests.docs.pages import blocks

pytestmark = pytest.mark.slow


def test_the_recipe_asks_edits_rejects_and_keeps_targets_apart(gate, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    from agents import RunConfig, Runner  # It takes seconds to import.
    from agents.testing import ScriptedModel, assistant_message, function_call

    names, config = {}, RunConfig(tracing_disabled=True)
    exec(blocks("docs/guides/frameworks.md#openai-agents-sdk", "python")[0], names)

    def run(call_id, cents=900, shop_id="staging"):
        """Returns what the model is told."""
        call = function_call("refund", {"order": "A1", "cents": cents}, call_id=call_id)
        agent = names["agent"].clone(model=ScriptedModel([[call], [assistant_message("Done")]]))
        ticket = names["Ticket"]("ticket-7", shop_id, "Refund A1, please")
        done = asyncio.run(Runner.run(agent, ticket.question, context=ticket, run_config=config))
        return done.new_items[1].output

    assert list(names["refund"].params_json_schema["properties"]) == ["order", "cents"]
    assert "has not run yet" in run("call_1")
    (approval,) = gate.pending()
    assert [approval[name] for name in ("workflow_id", "agent", "request", "params")] == [
        *("ticket-7", "support", "Refund A1, please", {"order": "A1", "cents": 900})
    ]
    gate.api_decide(approval["approval_id"], "EDITED", params={"cents": 500})
    assert "has not run yet" in run("call_2", shop_id="production")
    gate.api_decide(gate.pending()[0]["approval_id"], "REJECTED", reason="Not there")
    assert "Not there" in run("call_3", shop_id="production")

    told = run("call_4")
    assert told.startswith("A reviewer edited") and told.endswith("500 cents on A1 in staging.")
