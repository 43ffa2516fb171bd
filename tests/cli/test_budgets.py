import shlex

import pytest

from hitl.testing import call
from tests.support.people import ANA, BEN, FAY

pytestmark = pytest.mark.usefixtures("dev")

LIMITS = 'budget = { of = "params.cents", per = "agent", calls = 50, total = 90000, within = "8h" }'
TERMS = "--budget-calls", 3, "--budget-within", "2h", "--budget-total", 20000


@pytest.fixture(autouse=True)
def budgeted(system):
    system.edit_policy('name = "large-refund"', f'name = "large-refund"\n{LIMITS}')


def test_a_budget_is_offered_granted_used_and_revoked(cli, system):
    asked = system.ask()
    shown = cli("approvals", "show", asked)
    assert "up to 50 more calls and 90,000 in cents, within 8h, with the same agent" in shown
    assert "--budget-calls N --budget-within DURATION --budget-total AMOUNT" in shown
    assert "If nobody answers by then, it does not run." in shown
    assert "No budget is active" in cli("budgets", "list")

    assert "at most 8,000" in cli("approvals", "approve", asked, *TERMS)
    (covered,) = system.run(call("refund", order_id="B", cents=6000)).calls

    budget_id = cli.json("budgets", "list")[0]["budget_id"]
    assert system.ran == [("A-100", 8000), ("B", 6000)]
    assert f"large-refund: budget {budget_id}" in cli("approvals", "show", covered.approval_id)
    assert "with a budget of 3 more calls" in cli("approvals", "show", asked)
    assert "1 of 3  6,000 of 20,000" in cli("budgets", "list")
    assert "6,000 of 20,000 in cents" in cli("budgets", "show", budget_id)
    assert "from the caller default with the same agent: " in cli("budgets", "show", budget_id)
    backtest = cli("policy", "backtest", "policy.toml")
    assert "OF THOSE, COVERED" in backtest and "14.0 -> 14.0  7.0 -> 7.0" in backtest

    assert "not a reviewer" in cli.refusal("budgets", "revoke", budget_id, "--as", FAY)
    assert f"{BEN} revoked it" in cli("budgets", "revoke", budget_id, "--as", BEN)
    assert cli.json("budgets", "list") == []
    assert [each["status"] for each in cli.json("budgets", "list", "--all")] == ["REVOKED"]


def test_bad_terms_are_refused_by_the_options_name_and_cast_no_vote(cli, system):
    approve = "approvals", "approve", system.ask()
    for words, refusal in [
        (TERMS[:2], "needs both --budget-calls and --budget-within"),
        (TERMS[:4], "--budget-total: Give the most"),
        ((*TERMS, "--budget-calls", 51), "--budget-calls: Rule `large-refund` permits at most 50"),
        ((*TERMS, "--budget-each", "$80"), "--budget-each: Must be a number"),
        ((system.ask(), *TERMS), "goes with one approval only"),
    ]:
        assert refusal in cli.refusal(*approve, *words)
    assert system.ran == []


def test_the_next_voter_is_given_the_command_that_grants_the_same(cli, system):
    system.edit_policy(LIMITS, f"{LIMITS}\nquorum = 2")
    said = cli("approvals", "approve", system.ask(), *TERMS, "--budget-each", 9000.5)
    assert system.budgets() == []

    cli(*shlex.split(said.partition("Next: hitl ")[2], comments=True))

    (budget,) = system.budgets()
    assert (budget.granted_by, budget.each) == ([ANA, BEN], 9000.5)
