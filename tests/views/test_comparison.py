from decimal import Decimal

import pytest

from hitl.policy.call_amount import amount_expressions
from hitl.policy.spec import RuleSpec
from hitl.text import MASK
from hitl.views.comparison import Comparison

TOTAL = {"of": "sum(params.lines)", "within": "1h", "over": 5}
BUDGET = {"of": "params.fee", "calls": 5, "total": 5, "within": "1h"}


def compare(calls, **rule):
    rules = [RuleSpec.model_validate({"name": "r", "tool": "t", **rule})]
    return Comparison(calls, amount_expressions(rules, calls[0]))


@pytest.mark.parametrize(
    ("rule", "name", "total"),
    [
        ({"when": "params.n > 1", "total": TOTAL}, "sum(lines)", 6),
        ({"when": "params.n > 1", "budget": BUDGET}, "fee", Decimal("0.2")),
        ({"when": "params.n > 1", "total": TOTAL | {"of": "1"}}, "n", 8),
        (
            {"when": "params.lines.exists(x, x > 1) || params.pin > 1"},
            "unit_price",
            Decimal("5.10"),
        ),
        ({"when": "size(params.lines) > 1"}, "unit_price", Decimal("5.10")),
    ],
)
def test_the_amount_is_the_rules_own_or_else_a_param_named_like_money(rule, name, total):
    params = {
        "amount": MASK,
        "pin": MASK,
        "n": 4,
        "fee": 0.1,
        "lines": [1, 2],
        "unit_price": "2.55",
    }

    comparison = compare([params, params], **rule)

    assert (comparison.amount_name, comparison.sums) == (name, {"": total})


def test_there_is_no_sum_without_an_amount_and_one_for_each_currency():
    assert compare([{"order": 1}, {"order": 2}]).sums == {}
    calls = [{"amount": n, "currency": c} for n, c in ((5, "EUR"), (900, "JPY"), (6, "EUR"))]
    assert compare(calls).sums == {"EUR": 11, "JPY": 900}


def test_every_param_is_shown_once_as_common_as_a_column_or_under_its_row():
    calls = [
        {"cents": 1, "to": "a", "flag": 1, "kind": "x", "body": "a\nb"},
        {"cents": 2, "to": "b", "flag": True, "kind": "x", "body": "c", "bcc": "eve"},
    ]

    comparison = compare(calls)

    assert (comparison.common, comparison.columns) == (
        {"kind": "x"},
        ["to", "flag", "bcc", "cents"],
    )
    assert [comparison.outside_columns(each) for each in calls] == [{"body": "a\nb"}, {"body": "c"}]


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        ({"cents": 9000}, None),
        ({"cents": 90_000}, "far above the median"),
        ({"cents": 60}, "far below the median"),
        ({"cents": -8000}, "negative"),
        ({"cents": "lots"}, "cannot be read"),
        ({"iban": "XX66"}, "iban differs from that of 5 others"),
        ({"bcc": "eve"}, "bcc differs"),
    ],
)
def test_only_what_stands_out_is_an_outlier(odd, said):
    calls = [{"order": n, "cents": 8000 + 100 * n, "iban": "DE89"} for n in range(6)]
    calls[-1] |= odd

    *usual, last = compare(calls).outliers()

    assert usual == [[]] * 5
    assert [said in each for each in last] == [True] if said else last == []


def test_a_repeat_stands_out_unless_repeats_are_usual():
    def repeats(*orders):
        return [bool(each) for each in compare([{"order": n} for n in orders]).outliers()]

    assert repeats(1, 2, 3, 1) == [True, False, False, True]
    assert repeats(1, 1, 1, 1) == [False] * 4
