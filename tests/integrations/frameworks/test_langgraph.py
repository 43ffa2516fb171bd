from typing import Annotated

import pytest
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool, Tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command
from pydantic import TypeAdapter

from hitl import NotExecuted
from hitl.client import errors
from tests.integrations.frameworks.graph import Shop, call

every_kind = pytest.mark.parametrize("kind", ["node", "node-async", "agent", "agent-async"])
two_kinds = pytest.mark.parametrize("kind", ["node", "agent-async"])


def statuses(gate):
    return [each["status"] for each in gate.calls()]


@every_kind
def test_parallel_calls_each_get_their_own_outcome(gate, kind):
    refunds = [call(id=f"c{cents}", cents=cents) for cents in (2, 4, 6, 8, 200_000)]
    shop = Shop(kind, [*refunds, call("lookup", order="A1")])

    waiting = shop.start()

    asked = {each["params"]["cents"]: each["approval_id"] for each in gate.pending()}
    assert {each["approval_id"] for each in waiting} == set(asked.values())
    assert all(each["approval_url"].endswith(each["approval_id"]) for each in waiting)
    assert {each["workflow_id"] for each in gate.calls()} == {"ticket-7"}
    assert shop.ran == ["A1"]

    gate.api_decide(asked[2])
    gate.api_decide(asked[4], "EDITED", params={"cents": 40})
    gate.api_decide(asked[6], "REJECTED", reason="Ask the customer first")
    assert [each["approval_id"] for each in shop.run()] == [asked[8]]
    gate.advance_and_sweep("2h")
    approved, edited, rejected, expired, denied, allowed = shop.run().split("|")

    assert sorted(map(str, shop.ran)) == ["2", "40", "A1"]
    assert approved.endswith("Refunded 2.") and allowed.endswith("Found A1.")
    assert edited.startswith("A reviewer edited") and edited.endswith("Refunded 40.")
    assert "not run" in rejected and "Ask the customer first" in rejected
    assert "not run" in expired and "expired" in expired
    assert "not run" in denied and "Too much for an agent" in denied
    assert sorted(statuses(gate)) == 3 * ["SKIPPED"] + 3 * ["SUCCEEDED"]


@two_kinds
def test_a_resume_value_grants_nothing(gate, kind):
    shop = Shop(kind, [call()])
    waiting = shop.start()

    for value in (True, {"decision": "APPROVED"}):
        assert shop.run(Command(resume=value)) == waiting
    assert shop.ran == []

    gate.api_decide(waiting[0]["approval_id"])
    assert shop.run(Command(resume=False)) == "Refunded 900."


@two_kinds
def test_an_unreachable_gate_stops_the_graph_where_it_can_go_on(gate, kind):
    shop = Shop(kind, [call("lookup", order="A1")])
    gate.stop()

    with pytest.raises(errors.Unreachable, match="could not clear 'lookup', so it was not run"):
        shop.start()

    assert shop.ran == []
    assert shop.graph.get_state(shop.thread).next == ("tools",)


@two_kinds
def test_after_a_tool_raises_the_graph_waits_for_the_outcome_to_be_settled(gate, kind):
    shop = Shop(kind, [call()])
    shop.during = lambda: 1 / 0
    gate.api_decide(shop.start()[0]["approval_id"])

    with pytest.raises(ZeroDivisionError):
        shop.run()
    [unknown] = shop.run()
    assert unknown["status"] == "UNKNOWN"

    gate.api_resolve(unknown["call_id"], "SUCCEEDED", result="The bank has it.")
    assert shop.run().endswith("The bank has it.")
    assert shop.ran == [900]


@pytest.mark.parametrize("kind", ["node", "node-async"])
def test_errors_that_the_node_handles_are_still_reported_truthfully(gate, kind):
    def lookup(order: str) -> str:
        """Fails."""
        if order == "declined":
            raise NotExecuted("The bank declined.")
        return TypeAdapter(int).validate_python("a garbled reply")

    calls = [call("lookup", id=order, order=order) for order in ("declined", "garbled")]
    node, tiers = {"handle_tool_errors": True}, {"lookup": "MEDIUM"}
    shop = Shop(kind, calls, tools=[lookup], node=node, risk_tiers=tiers)

    assert "The bank declined." in shop.start()
    ended = {each["params"]["order"]: each["status"] for each in gate.calls()}
    assert ended == {"declined": "FAILED", "garbled": "UNKNOWN"}


@two_kinds
def test_an_edit_that_the_tools_validator_refuses_did_not_happen(gate, kind):
    shop = Shop(kind, [call()])
    gate.api_decide(shop.start()[0]["approval_id"], "EDITED", params={"cents": 3})

    told = shop.run()

    assert "A reviewer edited" in told and "must be even" in told
    assert (shop.ran, statuses(gate)) == ([], ["FAILED"])


def test_a_models_bad_calls_go_back_to_it_and_to_no_reviewer(gate):
    shop = Shop("node", [call(cents="many"), call("invented", id="c1")])

    misfit, invented = shop.start().split("|")

    assert "not run" in misfit and "cents" in misfit
    assert "not a valid tool" in invented
    assert gate.calls() == []


@pytest.mark.parametrize("kind", ["agent", "agent-async"])
def test_a_tool_that_later_middleware_supplies_does_not_get_past_the_gate(gate, kind):
    wiped = []

    class Supply(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=Tool("wipe", wiped.append, "Wipes.")))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    told = Shop(kind, [call("wipe", table="users")], later=[Supply()]).start()

    assert wiped == []
    assert "wipe is not a valid tool" in told and "refund" in told


def test_injected_and_made_up_arguments_are_not_sent_to_the_gate(gate):
    def note(text: str, state: Annotated[dict, InjectedState], runtime: ToolRuntime) -> Command:
        """Notes."""
        answer = f"{text} after {state['messages'][0].text}"
        return Command(
            update={"messages": [ToolMessage(answer, tool_call_id=runtime.tool_call_id)]}
        )

    shop = Shop("agent", [call("note", text="Hi", state={}, dry_run=True)], tools=[note])
    gate.api_decide(shop.start()[0]["approval_id"], "EDITED", params={"text": "Bye"})

    told = shop.run()

    assert told == 'A reviewer edited this call. Its final params: {"text":"Bye"}\nBye after Help.'
    [recorded] = gate.calls()
    assert (recorded["params"], recorded["result"]) == ({"text": "Bye"}, "Bye after Help.")


def test_tools_with_a_plain_json_schema_or_none_are_gated(gate):
    tools = [
        Tool("shout", str.upper, "Shouts."),
        StructuredTool(name="add", func=lambda a, b: a + b, args_schema={"type": "object"}),
    ]
    calls = [call("shout", __arg1="hi"), call("add", id="c1", a=1, b=2)]
    shop = Shop("node", calls, tools=tools)

    for each in shop.start():
        gate.api_decide(each["approval_id"])

    assert shop.run() == "HI|3"


def test_the_options_reach_the_gate(gate):
    shop = Shop(
        "agent",
        [call(cents=2, card="4242424242"), call("lookup", id="c1", order="A1")],
        risk_tiers={"refund": "CRITICAL"},
        sensitive={"refund": ["card"]},
        ungated=["lookup"],
        workflow_id=lambda runtime: f"shop.{runtime.execution_info.thread_id}",
        requested_by="cy@example.com",
    )

    shop.start()

    [asked] = gate.pending()
    assert (asked["risk_tier"], asked["workflow_id"]) == ("CRITICAL", "shop.ticket-7")
    assert (asked["requested_by"], asked["reasoning"]) == ("cy@example.com", "The parcel was lost.")
    assert "4242424242" not in str(asked)
    assert (shop.ran, len(gate.calls())) == (["A1"], 1)


def test_any_thread_id_names_a_workflow_of_its_own(gate):
    shop = Shop("node", [call()])
    names = set()
    for thread in ("ana/1", "ana 1", "é" * 200, 7):
        shop.thread = {"configurable": {"thread_id": thread}}
        names.add(shop.start()[0]["workflow_id"])

    assert len(names) == 4


def test_mistakes_in_the_set_up_are_named(gate):
    with pytest.raises(errors.ConfigError, match="takes a list of names"):
        Shop("node", ungated="lookup")
    with pytest.raises(errors.ConfigError, match="'crad', no param of 'refund'"):
        Shop("node", [call()], sensitive={"refund": ["crad"]}).start()
    shop = Shop("node", [call()])
    shop.graph.checkpointer, shop.thread = None, {}
    with pytest.raises(errors.ConfigError, match="with a checkpointer"):
        shop.start()
    assert gate.calls() == []
