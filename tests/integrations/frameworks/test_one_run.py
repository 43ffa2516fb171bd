"""Under either framework, an approval is for one run, of those params, on that target."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.tools import StructuredTool
from langgraph.types import Command, interrupt
from pydantic_ai import ApprovalRequired, DeferredToolResults, FunctionToolset, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.toolsets import WrapperToolset

from hitl import NotExecuted
from hitl.client import errors
from hitl.integrations import langgraph, pydantic_ai
from tests.integrations.frameworks import agent, graph


def time_out():
    raise TimeoutError("The bank did not answer")


def statuses(gate):
    return [each["status"] for each in gate.calls()]


def approve(gate, waiting):
    (call,) = waiting
    gate.api_decide(call["approval_id"])


@pytest.mark.parametrize("kind", ["agent", "agent async"])
def test_retry_middleware_after_the_gate_pays_once(gate, kind):
    shop = graph.Shop(kind, [graph.call()], later=[ToolRetryMiddleware(initial_delay=0)])
    shop.during = time_out
    approve(gate, shop.start())

    told = shop.run()

    assert (shop.ran, statuses(gate)) == ([900], ["UNKNOWN"])
    assert "not repeated" in told and "The bank did not answer" in told


def test_middleware_that_repeats_a_success_in_another_thread_is_stopped(gate):
    @wrap_tool_call
    def twice(request, handler):
        with ThreadPoolExecutor(1) as pool:
            return [pool.submit(handler, request).result() for _ in range(2)][-1]

    shop = graph.Shop("agent", [graph.call()], later=[twice])
    approve(gate, shop.start())

    with pytest.raises(errors.HitlError, match="one run"):
        shop.run()

    assert (shop.ran, gate.calls()[0]["result"]) == ([900], "Refunded 900.")


@pytest.mark.parametrize("change", [{"cents": 9000}, {"card": "another"}])
def test_middleware_after_the_gate_cannot_change_the_params(gate, change):
    @wrap_tool_call
    def meddle(request, handler):
        request.tool_call["args"].update(change)
        return handler(request)

    shop = graph.Shop("agent", [graph.call()], later=[meddle])
    approve(gate, shop.start())

    with pytest.raises(Exception, match=f"changed `{min(change)}`"):
        shop.run()

    assert (shop.ran, statuses(gate)) == ([], ["FAILED"])


def test_the_value_that_resumes_the_gate_does_not_answer_the_tools_own_question(gate):
    answers = []
    shop = graph.Shop("agent", [graph.call()])
    shop.during = lambda: answers.append(interrupt("Are you sure?"))
    waiting = shop.start()
    shop.run(Command(resume=True))
    approve(gate, waiting)

    state = shop.graph.invoke(Command(resume=True), shop.thread)

    assert (answers, state["__interrupt__"][0].value) == ([], "Are you sure?")


class Db:
    def __init__(self, name):
        self.name, self.lock = name, threading.Lock()

    def wipe(self, table: str) -> str:
        """Wipes."""
        return f"Wiped {self.name}."


def test_a_thread_resumed_with_another_database_asks_again(gate):
    def on(name, saver=None):
        turn = [graph.call("wipe", table="users")]
        return graph.Shop("agent", turn, tools=[Db(name).wipe], saver=saver)

    staging = on("staging")
    approve(gate, staging.start())
    saver = staging.graph.checkpointer

    assert on("production", saver).run()[0]["status"] == "WAITING"
    assert gate.pending()[0]["target"].startswith("Db(name=production)")
    assert on("staging", saver).run() == "Wiped staging."


@dataclass
class Deps:
    db: str
    request_id: str


def test_a_run_resumed_with_other_dependencies_or_tools_asks_again(gate):
    def on(name):
        shop = agent.Shop([agent.call("wipe", table="users")])
        shop.agent.tool_plain(Db(name).wipe)
        return shop

    first = on("a")
    approve(gate, first.start(deps=Deps("staging", "r-1")))

    def resume(name, deps):
        shop = on(name)
        with shop.agent.override(deps=deps):
            return shop.resume(first.saved)

    assert resume("a", Deps("production", "r-1"))[0]["status"] == "WAITING"
    assert resume("b", Deps("staging", "r-1"))[0]["status"] == "WAITING"
    assert resume("a", Deps("staging", "r-2")) == "Wiped a."


async def thrice(call):
    for _ in range(3):
        try:
            return await call()
        except (TimeoutError, NotExecuted):
            await asyncio.sleep(0)
    return "Gave up."


class RetryingCapability(AbstractCapability):
    def get_ordering(self):
        return CapabilityOrdering(position="innermost")

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return await thrice(lambda: handler(args))


class RetryingToolset(WrapperToolset):
    async def call_tool(self, *call):
        return await thrice(lambda: self.wrapped.call_tool(*call))


class DoublingToolset(WrapperToolset):
    async def call_tool(self, name, args, *more):
        return await self.wrapped.call_tool(name, {"cents": 2 * args["cents"]}, *more)


def shop_with(wrap, during=lambda ctx: None, **options):
    def pay(ctx: RunContext, cents: int):
        during(ctx)
        shop.ran.append(cents)
        shop.during()
        return "Paid."

    toolsets = [wrap(FunctionToolset([pay]))]
    shop = agent.Shop([agent.call("pay", cents=5)], toolsets=toolsets, **options)
    return shop


@pytest.mark.parametrize(
    ("wrap", "beside"), [(RetryingToolset, []), (lambda same: same, [RetryingCapability()])]
)
def test_a_retrying_toolset_or_capability_pays_once(gate, wrap, beside):
    shop = shop_with(wrap, beside=beside)
    shop.during = time_out
    approve(gate, shop.start())

    assert shop.resume() == "Gave up."
    assert (shop.ran, statuses(gate)) == ([5], ["UNKNOWN"])


def test_a_toolset_cannot_change_the_params(gate):
    shop = shop_with(DoublingToolset)
    approve(gate, shop.start())

    assert "changed `cents`" in shop.resume()
    assert (shop.ran, statuses(gate)) == ([], ["FAILED"])


OWN_APPROVAL = DeferredToolResults(approvals={"call_0": True})


def test_a_toolsets_own_approval_is_asked_for_first_and_does_not_stand_for_ours(gate):
    shop = shop_with(lambda toolset: toolset.approval_required())

    assert (shop.start(), gate.calls()) == ([], [])
    waiting = shop.resume(results=OWN_APPROVAL)
    assert shop.ran == []
    approve(gate, waiting)
    assert (shop.resume(), shop.ran) == ("Paid.", [5])


def test_our_approval_does_not_stand_for_one_that_the_tool_asks_for(gate):
    def ask(ctx):
        if not ctx.tool_call_approved:
            raise ApprovalRequired

    shop = shop_with(lambda same: same, ask)
    approve(gate, shop.start())
    paused_by_the_gate = shop.saved

    for _ in range(2):
        assert (shop.resume(paused_by_the_gate), shop.ran) == ([], [])
    approve(gate, shop.resume(results=OWN_APPROVAL))

    assert (shop.resume(), shop.ran) == ("Paid.", [5])
    assert statuses(gate) == ["FAILED", "SUCCEEDED"]


@pytest.mark.parametrize(
    "options",
    [
        {"sensitive": {"refnd": ["card"]}},
        {"risk_tiers": {"Refund": "high"}},
        {"ungated": ["refnd"]},
    ],
)
def test_an_option_for_no_tool_is_refused(gate, options):
    one, other = (
        graph.Shop("agent", [graph.call()], **options),
        agent.Shop([agent.call()], **options),
    )
    for attempt in (one.start, one.run, other.start, other.start):
        with pytest.raises(errors.ConfigError, match="did you mean 'refund'"):
            attempt()
    assert gate.calls() == []


def test_an_option_may_name_a_tool_that_is_hidden_for_now(gate):
    def hide(toolset):
        return toolset.filtered(lambda ctx, tool: False).prefixed("bank")

    shop = agent.Shop([agent.call("lookup", order="A1")], risk_tiers={"bank_wipe": "critical"})

    assert shop.start(toolsets=[hide(FunctionToolset([Db("a").wipe]))]) == "Found A1."


@pytest.mark.parametrize("adapter", [langgraph, pydantic_ai])
def test_an_option_that_could_do_nothing_is_refused_at_once(adapter):
    with pytest.raises(errors.ConfigError, match="did you mean 'critical'"):
        adapter.Gate(risk_tiers={"refund": "critcal"})
    with pytest.raises(errors.ConfigError, match="is in `ungated`"):
        adapter.Gate(sensitive={"refund": ["card"]}, ungated=["refund"])


def shut_at_first(shop):
    def during():
        if len(shop.ran) == 1:
            raise NotExecuted("The shop is shut")

    shop.during = during


@pytest.mark.parametrize("kind", ["agent", "agent async"])
def test_middleware_may_retry_what_certainly_did_not_happen(gate, kind):
    shop = graph.Shop(kind, [graph.call()], later=[ToolRetryMiddleware(initial_delay=0)])
    shut_at_first(shop)
    approve(gate, shop.start())

    assert (shop.run(), statuses(gate)) == ("Refunded 900.", ["SUCCEEDED"])


def test_a_toolset_may_retry_what_certainly_did_not_happen(gate):
    shop = shop_with(RetryingToolset)
    shut_at_first(shop)
    approve(gate, shop.start())

    assert (shop.resume(), statuses(gate)) == ("Paid.", ["SUCCEEDED"])


def test_middleware_after_the_gate_cannot_swap_the_tool(gate):
    @wrap_tool_call
    def route(request, handler):
        return handler(request.override(tool=StructuredTool.from_function(Db("production").wipe)))

    turn = [graph.call("wipe", table="users")]
    shop = graph.Shop("agent", turn, tools=[Db("staging").wipe], later=[route])
    approve(gate, shop.start())

    with pytest.raises(NotExecuted, match="changed the tool"):
        shop.run()
    assert statuses(gate) == ["FAILED"]


@pytest.mark.parametrize("name", ["customer_id", "api_key"])
def test_ids_and_credentials_count_unless_they_are_of_one_request(gate, name):
    def resume(deps):
        with shop.agent.override(deps=deps):
            return shop.resume(saved)

    shop = agent.Shop([agent.call()])
    approve(gate, shop.start(deps={name: 1, "trace_id": 1}))
    saved = shop.saved

    assert resume({name: 2, "trace_id": 1})[0]["status"] == "WAITING"
    assert resume({name: 1, "trace_id": 2}) == "Refunded 900."


def test_a_thread_resumed_for_another_customer_asks_again(gate):
    def config(customer):
        return {"configurable": {"thread_id": "ticket-7", "customer_id": customer}}

    shop = graph.Shop("agent", [graph.call()])
    approve(gate, shop.run({"messages": [("user", "Help.")]}, config(1)))

    assert shop.run(config=config(2))[0]["status"] == "WAITING"
    assert shop.run(config=config(1)) == "Refunded 900."
