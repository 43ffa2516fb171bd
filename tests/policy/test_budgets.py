"""What a rule's `budget` permits, and which calls a budget's terms cover."""

from datetime import timedelta
from decimal import Decimal

import pytest

from hitl.errors import PolicyError
from hitl.policy.budgets import Allowance
from hitl.policy.diff import diff_snapshots, policy_snapshot
from hitl.schemas.requests import BudgetTerms
from tests.policy.support import policy, refund
from tests.support.system import refused

BUDGET = 'budget = { of = "params.cents", per = "agent", calls = 9, total = 900, within = "8h" }'
COUNTING = 'budget = { calls = 9, within = "8h" }'
TERMS = {"calls": 9, "total": 900, "within": "8h"}


def rule(text=BUDGET):
    return policy(text).budget_rules["r1"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (BUDGET + '\naction = "deny"', "needs a rule that asks"),
        (BUDGET.replace("total = 900, ", ""), "required with `of`"),
        (BUDGET.replace('of = "params.cents", ', ""), "required with `total`"),
        (BUDGET.replace("900", "0"), "more than zero"),
        (BUDGET.replace('"agent"', '"agnet"'), "unknown variable"),
        ('budget = { within = "8h" }', "calls"),
    ],
)
def test_a_budget_that_cannot_work_does_not_load(text, problem):
    with pytest.raises(PolicyError, match=problem):
        policy(text)


@pytest.mark.parametrize(
    ("text", "change", "problem"),
    [
        (BUDGET, {"calls": 10}, "at most 9 calls"),
        (BUDGET, {"within": "8h1s"}, "at most 8h"),
        (BUDGET, {"within": "soon"}, "not a duration"),
        (BUDGET, {"total": 900.01}, "at most 900"),
        (BUDGET, {"each": 901}, "at most 900"),
        (BUDGET, {"total": None}, "budget.total"),
        (COUNTING, {}, "only counts calls"),
    ],
)
def test_terms_beyond_the_rule_are_refused(text, change, problem):
    with refused("invalid_budget", problem):
        rule(text).allowance(BudgetTerms.parse(TERMS | change), Decimal(5))


@pytest.mark.parametrize("bad", [0, -1, True, "5", float("nan"), float("inf")])
@pytest.mark.parametrize("term", ["calls", "total", "each"])
def test_a_term_is_a_positive_number(term, bad):
    with refused("invalid", term):
        BudgetTerms.parse(TERMS | {term: bad})


def test_each_is_the_approved_amount_and_must_be_given_if_that_is_unreadable():
    assert rule().allowance(BudgetTerms(**TERMS), Decimal(5)).each == 5
    assert rule().allowance(BudgetTerms(**TERMS, each=7), None).each == 7
    with refused("invalid_budget", "budget.each"):
        rule().allowance(BudgetTerms(**TERMS), None)


@pytest.mark.parametrize(
    ("of", "params", "amount"),
    [
        ("params.cents", {"cents": 0.1}, Decimal("0.1")),
        *(("params.cents", {"cents": bad}, None) for bad in (-1, "5", None, True, float("inf"))),
        ("params.cents", {}, None),
        ("params.count * params.cents", {"count": -2, "cents": -5}, None),
        ("sum(params.items)", {"items": [900, 5]}, 905),
        ("sum(params.items)", {"items": [900, -895]}, None),
    ],
)
def test_an_amount_is_exact_and_has_no_negative_part(of, params, amount):
    assert rule(BUDGET.replace("params.cents", of)).measure(refund(**params)).amount == amount


def test_terms_cover_a_call_up_to_each_limit_exactly():
    terms = Allowance(3, timedelta(hours=1), total=Decimal("0.3"), each=Decimal("0.2"))
    assert terms.covers(Decimal("0.2"), 2, Decimal("0.1"))
    assert not terms.covers(Decimal("0.2"), 3, Decimal("0.1"))
    assert not terms.covers(Decimal("0.2"), 2, Decimal("0.11"))
    assert not terms.covers(Decimal("0.21"), 0, Decimal(0))
    assert not terms.covers(None, 0, Decimal(0))


def test_a_rule_that_cannot_be_evaluated_is_never_covered():
    counting = policy(f'when = "params.cents > 100"\n{COUNTING}')
    for cents, count in ((101, 1), (-101, 0), ("many", 0)):
        call = refund(cents=cents)
        assert len(counting.coverable_rules(call, counting.judge(call))) == count


def test_a_rules_digest_follows_its_inherited_terms_but_not_other_rules():
    assert policy(BUDGET, COUNTING).budget_rules["r1"].digest == rule().digest
    assert policy(BUDGET, defaults="quorum = 2").budget_rules["r1"].digest != rule().digest


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("", BUDGET),
        (BUDGET, BUDGET.replace("= 9,", "= 10,")),
        (BUDGET, BUDGET.replace("900", "1000")),
        (BUDGET, BUDGET.replace("8h", "2d")),
    ],
)
def test_adding_or_widening_a_budget_loosens_the_policy(narrow, wide):
    narrow, wide = policy_snapshot(policy(narrow)), policy_snapshot(policy(wide))
    assert diff_snapshots(narrow, wide).loosened
    assert diff_snapshots(wide, narrow).other and not diff_snapshots(wide, narrow).loosened
