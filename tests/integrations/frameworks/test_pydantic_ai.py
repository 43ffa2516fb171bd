import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import Field
from pydantic_ai import DeferredToolResults, ModelRetry, ToolApproved, ToolFailed, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.toolsets import FunctionToolset

from hitl import NotExecuted
from hitl.client import errors
from hitl.integrations.pydantic_ai import ask_again
from tests.docs.pages import ROOT
from tests.integrations.frameworks.agent import Paused, Shop, call

RECORDED = "This call has already run, and was not run again.\nRefunded 900."


def statuses(gate):
    return [each["status"] for each in gate.calls()]


def test_parallel_calls_each_get_their_own_outcome(gate):
    refunds = [call(id=f"c{cents}", cents=cents) for cents in (2, 4, 6, 8, 200_000)]
    shop = Shop([*refunds, call("lookup", order="A1")])

    waiting = shop.start()

    asked = {each["params"]["cents"]: each["approval_id"] for each in gate.pending()}
    assert {each["approval_id"] for each in waiting} == set(asked.values())
    assert all(each["approval_url"].endswith(each["approval_id"]) for each in waiting)
    assert {each["workflow_id"] for each in gate.calls()} == {"ticket-7"}
    assert shop.ran == ["A1"]

    gate.api_decide(asked[2])
    gate.api_decide(asked[4], "EDITED", params={"cents": 40})
    gate.api_decide(asked[6], "REJECTED", reason="Ask the customer first")
    assert [each["approval_id"] for each in shop.resume()] == [asked[8]]
    gate.advance_and_sweep("2h")
    told = shop.resume().split("|")

    assert sorted(map(str, shop.ran)) == ["2", "40", "A1"]
    assert {"Refunded 2.", "Found A1."} < set(told)
    assert 'A reviewer edited this call. Its final params: {"cents":40}\nRefunded 40.' in told
    for why in ("Ask the customer first", "expired", "Too much for an agent"):
        assert any("not run" in each and why in each for each in told)
    assert sorted(statuses(gate)) == 3 * ["SKIPPED"] + 3 * ["SUCCEEDED"]


def test_a_local_approval_grants_nothing(gate):
    shop = Shop([call()])
    waiting = shop.start()

    assert shop.resume(results=DeferredToolResults(approvals={"call_0": True})) == waiting
    assert shop.ran == []


def test_overridden_arguments_are_not_covered_by_the_approval(gate):
    shop = Shop([call()])
    gate.api_decide(shop.start()[0]["approval_id"])
    override = ToolApproved(override_args={"cents": 9000})

    with pytest.raises(errors.IdInUse):
        shop.resume(results=DeferredToolResults(approvals={"call_0": override}))

    assert shop.resume() == "Refunded 900."
    assert shop.ran == [900]


def test_a_tool_approved_locally_still_meets_the_gate_with_its_final_arguments(gate):
    shop = Shop([call("wipe", table="a")])
    shop.agent.tool_plain(name="wipe", requires_approval=True)(lambda table: shop.ran.append(table))
    shop.start()

    override = ToolApproved(override_args={"table": "b"})
    shop.resume(results=DeferredToolResults(approvals={"call_0": override}))

    assert [each["params"] for each in gate.pending()] == [{"table": "b"}]
    assert shop.ran == []


def test_another_process_goes_on_and_a_repeat_gets_its_result(gate):
    shop = Shop([call()])
    gate.api_decide(shop.start()[0]["approval_id"])

    program = [sys.executable, "-m", "tests.integrations.frameworks.agent"]
    printed = subprocess.check_output(program, input=shop.saved, cwd=ROOT)

    assert json.loads(printed.splitlines()[-1]) == ["Refunded 900.", [900]]
    assert (shop.resume(), shop.ran) == (RECORDED, [])


def test_a_resume_that_overlaps_another_is_deferred(gate):
    shop, second = Shop([call()]), []
    gate.api_decide(shop.start()[0]["approval_id"])

    with ThreadPoolExecutor() as other:
        shop.during = lambda: second.extend(other.submit(shop.resume).result())
        assert shop.resume() == "Refunded 900."

    assert [each["status"] for each in second] == ["STARTED"]
    assert (shop.resume(), shop.ran) == (RECORDED, [900])


def test_an_id_that_the_model_uses_again_is_a_new_call(gate):
    shop = Shop([call()], [call()])
    gate.api_decide(shop.start()[0]["approval_id"])

    [again] = shop.resume()
    assert shop.ran == [900]

    gate.api_decide(again["approval_id"])
    assert shop.resume() == "Refunded 900.|Refunded 900."


def test_edited_params_are_given_the_tools_types(gate):
    shop = Shop([call("book", day="2030-01-01")])
    gate.api_decide(shop.start()[0]["approval_id"], "EDITED", params={"day": "2030-01-04"})

    notice, result = json.loads(shop.resume())

    assert "2030-01-04" in notice
    assert result == gate.calls()[0]["result"] == {"weekday": 5}


def test_an_edit_that_the_tools_validator_refuses_did_not_happen(gate):
    shop = Shop([call()])
    gate.api_decide(shop.start()[0]["approval_id"], "EDITED", params={"cents": 3})

    told = shop.resume()

    assert "A reviewer edited" in told and "must be even" in told
    assert (shop.ran, statuses(gate)) == ([], ["FAILED"])


def test_arguments_that_only_fit_once_coerced_go_back_to_the_model(gate):
    shop = Shop([call(cents="200000")])

    assert "not run" in shop.start()
    assert (shop.ran, gate.calls()) == ([], [])


@pytest.mark.parametrize(
    ("kind", "cause", "status"),
    [
        (ModelRetry, None, "UNKNOWN"),
        (ModelRetry, NotExecuted("No."), "FAILED"),
        (ToolFailed, None, "UNKNOWN"),
        (ToolFailed, NotExecuted("No."), "FAILED"),
    ],
)
def test_an_error_for_the_model_is_unknown_unless_it_says_otherwise(gate, kind, cause, status):
    def fail():
        raise kind("The bank is shut.") from cause

    shop = Shop([call()])
    shop.during = fail
    gate.api_decide(shop.start()[0]["approval_id"], "EDITED", params={"cents": 2})

    told = shop.resume()

    assert "The bank is shut." in told and "A reviewer edited" in told
    assert statuses(gate) == [status]


def test_after_a_tool_raises_the_run_waits_for_the_outcome_to_be_settled(gate):
    shop = Shop([call()])
    shop.during = lambda: 1 / 0
    gate.api_decide(shop.start()[0]["approval_id"])

    with pytest.raises(ZeroDivisionError):
        shop.resume()
    [unknown] = shop.resume()
    assert unknown["status"] == "UNKNOWN"

    gate.api_resolve(unknown["call_id"], "SUCCEEDED", result="The bank has it.")
    assert shop.resume().endswith("The bank has it.")
    assert shop.ran == [900]


def test_an_unreachable_gate_stops_the_run(gate):
    shop = Shop([call("lookup", order="A1")])
    gate.stop()

    with pytest.raises(errors.Unreachable, match="could not clear 'lookup', so it was not run"):
        shop.start()

    assert shop.ran == []


def test_a_runs_own_toolsets_are_gated_and_their_metadata_is_not_recorded(gate):
    def lookup_card():
        return ToolReturn("Found.", metadata="private")

    gate.change_policy('[tools]\n"*" = "low"\n[groups.support]\nmembers = ["ana@example.com"]')
    shop = Shop([("lookup_card", None, "call_0")])

    assert shop.start(toolsets=[FunctionToolset([lookup_card])]) == "Found."
    assert [each["result"] for each in gate.calls()] == ["Found."]


def test_the_options_reach_the_gate(gate):
    shop = Shop(
        [call(cents=2, card="4242424242"), call("lookup", id="c1", order="A1")],
        risk_tiers={"refund": "CRITICAL"},
        sensitive={"refund": ["card"]},
        ungated=["lookup"],
        workflow_id="shop",
        requested_by=lambda ctx: ctx.deps,
    )

    shop.start(deps="cy@example.com")

    [asked] = gate.pending()
    assert (asked["risk_tier"], asked["workflow_id"]) == ("CRITICAL", "shop")
    assert (asked["requested_by"], asked["reasoning"]) == ("cy@example.com", "The parcel was lost.")
    assert "4242424242" not in str(asked)
    assert (shop.ran, len(gate.calls())) == (["A1"], 1)


def test_asking_again_leaves_the_applications_own_approvals_open(gate):
    shop = Shop([call(), call("wipe", id="c1", table="a")], ungated=["wipe"])
    shop.agent.tool_plain(name="wipe", requires_approval=True)(lambda table: shop.ran.append(table))
    gate.api_decide(shop.start()[0]["approval_id"])
    history, requests = Paused.validate_json(shop.saved)

    results = ask_again(requests)

    assert results.approvals == {"call_0": True}
    results.approvals["c1"] = False
    shop.resume(results=results)
    assert shop.ran == [900]
    with pytest.raises(TypeError, match="DeferredToolRequests"):
        ask_again(history)


@pytest.mark.parametrize("position", [None, "innermost"])
@pytest.mark.parametrize(
    "hook", ["after_tool_validate", "wrap_tool_execute", "before_tool_execute"]
)
def test_arguments_that_another_capability_changes_do_not_run(gate, hook, position):
    async def change(self, ctx, *, args, handler=None, **_):
        args["order"] = "B2"
        return await handler(args) if handler else args

    hooks = {hook: change, "get_ordering": lambda self: CapabilityOrdering(position=position)}
    shop = Shop(
        [call("lookup", order="A1")], beside=[type("Other", (AbstractCapability,), hooks)()]
    )

    assert "changed `order`" in shop.start()
    assert (shop.ran, statuses(gate)) == ([], ["FAILED"])


def test_a_default_that_differs_each_time_is_no_change(gate):
    def book(day: str, ticket: Annotated[UUID, Field(default_factory=uuid4)]):
        return f"Booked {day}."

    shop = Shop([call("reserve", day="Monday")])
    shop.agent.tool_plain(name="reserve")(book)
    gate.api_decide(shop.start()[0]["approval_id"])

    assert shop.resume() == "Booked Monday."
