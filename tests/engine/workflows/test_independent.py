"""An independent call neither waits for nor skips the other independent calls of its turn."""

import pytest

from hitl import App, Preview
from hitl.audit import SYSTEM
from hitl.engine.execution.holds import hold, release
from hitl.errors import DefinitionError
from hitl.testing import call
from tests.docs.pages import blocks
from tests.support.apps.engine_shop import lookup, pay, refund
from tests.support.people import ANA, BEN, CAT
from tests.support.policies import DENY, LARGE, policy
from tests.support.system import together


@pytest.fixture
def h(system_with):
    system = system_with(LARGE, f'when = "params.cents > 9000"\n{DENY}')
    for name in ("refund", "credit"):
        system.engine.app.tools[name].independent = True
    return system


def ask(h, *turn):
    """Returns the workflow, and the id of each call's approval."""
    workflow = h.run(list(turn))
    return workflow, [each.approval_id for each in workflow.calls]


def test_one_rejection_among_ten_does_not_discard_nine_approvals(h):
    workflow, asked = ask(h, *(refund(200 + n) for n in range(10)))
    assert h.approval(asked[0]).siblings == []

    assert h.approve(asked[9]).status == "RESUMED"
    assert h.ran == ["refund 209"]
    assert h.workflow(workflow.workflow_id).status == "PAUSED_FOR_APPROVAL"
    h.reject(asked[0])
    together(*(lambda each=each: h.vote(each) for each in asked[1:9]))

    assert sorted(h.work()) == [f"refund {201 + n}" for n in range(9)]
    results = h.tool_results(workflow)
    assert [each["tool_use_id"] for each in results] == [c.tool_use_id for c in workflow.calls]
    assert [each.get("is_error", False) for each in results] == [True] + [False] * 9
    assert h.workflow(workflow.workflow_id).status == "COMPLETED"


def test_no_denial_failure_unknown_outcome_or_expiry_stops_the_others(h):
    turn = refund(9999), refund(1, "closed"), refund(2, "flaky"), refund(300), refund(400)
    workflow, asked = ask(h, *turn, refund(3))
    h.approve(asked[4])
    h.advance("5h")
    ended = ["DENIED", "FAILED", "UNKNOWN", "EXPIRED", "SUCCEEDED", "SUCCEEDED"]
    assert h.outcomes(workflow) == ended
    assert h.workflow(workflow.workflow_id).status == "PAUSED_FOR_RESOLUTION"


def test_an_ordinary_call_holds_up_and_stops_every_call_of_its_turn(h):
    workflow, (first, _, ordinary) = ask(h, refund(200), refund(300), pay(1))
    assert [each.tool for each in h.approval(first).siblings] == ["pay"]
    assert len(h.approval(ordinary).siblings) == 2
    h.approve(first)
    h.reject(ordinary)
    assert (h.outcomes(workflow), h.ran) == (["SIBLING", "SIBLING", "REJECTED"], [])


@pytest.mark.parametrize(
    ("before", "after", "outcomes"),
    [
        ([], [pay(1)], ["SUCCEEDED", "REJECTED", "SIBLING"]),
        ([lookup()], [], ["SIBLING", "SUCCEEDED", "REJECTED"]),
        ([pay(1)], [], ["SIBLING", "SIBLING", "REJECTED"]),
    ],
)
def test_an_ordinary_call_waits_for_all_and_keeps_its_place(h, before, after, outcomes):
    workflow, asked = ask(h, *before, refund(200), refund(300), *after)
    rejected = asked.pop(len(before) + 1)
    for approval_id in filter(None, asked):
        h.approve(approval_id)
    assert h.ran == ([] if before else ["refund 200"])
    h.reject(rejected)
    assert h.outcomes(workflow) == outcomes


def test_the_last_check_of_one_call_does_not_stop_the_others(h):
    workflow, (first, second, late) = ask(h, refund(200), refund(300), refund(400))
    h.vote(late, BEN)
    h.jump("2h")
    h.vote(first, ANA)
    h.vote(second, BEN)
    h.jump("23h")
    h.change_policy(policy(LARGE, support=[BEN, CAT]))
    assert h.work() == ["refund 300"]
    assert h.outcomes(workflow) == ["WAITING", "SUCCEEDED", "REVOKED"]


def test_the_drift_of_one_call_does_not_stop_the_others(h):
    paid = {"A": 0, "B": 0}
    h.engine.app.tools["refund"].preview(lambda cents, order: Preview("Refund", paid[order]))
    workflow, asked = ask(h, refund(200, "A"), refund(300, "B"))
    paid["B"] = 1
    for approval_id in asked:
        h.vote(approval_id)
    assert (h.work(), h.outcomes(workflow)) == (["refund 200"], ["SUCCEEDED", "WAITING"])


def test_a_held_call_does_not_hold_the_others(h):
    h.change_policy(policy(LARGE) + '\n[[rules]]\nname = "credits"\ntool = "credit"')
    hold(h.database, SYSTEM, tenant=None, tool="refund", reason="Audit")
    _, (_, credit) = ask(h, refund(5), call("credit", amount=1))
    h.approve(credit)
    assert h.ran == ["credit 1"]
    release(h.database, SYSTEM, tenant=None, tool="refund")
    assert h.work() == ["credit 1", "refund 5"]


def test_a_rejection_stands_although_a_later_call_of_its_turn_succeeded(h):
    workflow = h.run([refund(200), refund(5)], refund(200))
    h.reject(*workflow.pending_approvals)
    assert h.outcomes(workflow) == ["REJECTED", "SUCCEEDED", "REJECTED"]


def test_the_option_must_be_true_or_false():
    with pytest.raises(DefinitionError, match="`independent` must be True or False"):
        App().tool(risk_tier="low", independent="no")(pay)


def test_the_manuals_example_passes(run_example):
    agent, tests = blocks("docs/guides/volume.md#independent-calls", "python")
    assert run_example(agent, policy(), tests) == 1
