from dataclasses import replace
from typing import Annotated

import cel
import pytest
from pydantic import Field

from hitl import App
from hitl.errors import PolicyError
from hitl.policy import Action, parse_policy
from hitl.policy.expressions import EvaluationContext
from tests.policy.support import policy, refund, text

ALLOW, ASK, DENY = Action.ALLOW, Action.ASK, Action.DENY


def actions(when, **params):
    """What an `ask` rule and a `deny` rule with this condition make of the call."""
    rules = (f'when = "{when}"\naction = "{action}"' for action in ("ask", "deny"))
    return tuple(policy(rule).judge(refund(**params)).action for rule in rules)


@pytest.mark.parametrize(
    ("when", "x"),
    [
        ("params.x == 8000", "8000"),
        ("'8000' == params.x", 8000),
        ("!(params.x != 8000)", "8000"),
        ("params.x != 8000", "8000"),
        ("params.x in [8000]", "8000"),
        ("params.x in [8000, 'all']", "8000.0"),
        ("params.x in {'8000': true}", 8000),
        ("8000 in params.x", [1, "8000"]),
        ("params.x == true", "true"),
        ("params.x == true", 1),
        ("params.x == 'prod'", ["prod"]),
        ("params.x == [8000]", ["8000"]),
        ("params.x == {'a': 1}", {"a": "1"}),
        ("params.x.exists(each, each.n == 1)", [{"n": "1"}]),
        ("(params.x == 1 ? 9 : 0) > 5", "1"),
        ("params.x > 1000000", "2000000"),
        ("params.x > '5000'", "10,000"),
        ("params.x > '$5,000'", "$10,000"),
        ("params.x > '5000'", ""),
        ("params.x < '2027-01-01'", "yesterday"),
        ("params.x > '01/15/2027'", "01/01/2028"),
        ("params.x == '8000'", "8000.00"),
        ("params.x in ['5', '8000']", "8000.00"),
    ],
)
def test_a_comparison_of_mismatched_values_stops_the_call(when, x, caplog):
    assert actions(when, x=x) == (ASK, DENY)
    (match,) = policy(f'when = "{when}"').judge(refund(x=x)).matches
    assert "could not be checked" in match.reason
    assert "8000" not in match.reason
    assert not caplog.records


@pytest.mark.parametrize(
    ("when", "matching", "other"),
    [
        ("params.x > '5000'", "10000.00", "600"),
        ("params.x == null", None, "a note"),
        ("params.x != null && params.x > 5", 6, None),
        ("params.x == 'a'", "a", None),
        ("params.x == 1", 1.0, 2.5),
        ("params.x in ['all', 0]", 0, 5),
        ("params.x in ['all', 0]", "all", "some"),
        ("params.x in [1, null]", None, 2),
        ("'a' in params.x", {"a": 1}, {"b": 1}),
        ("params.x >= '2027-01-01'", "2027-01-01T00:00:00.5Z", "2026-12-31"),
        (
            "params.x > '2027-01-01T10:00:00Z'",
            "2027-01-01T09:00:00-05:00",
            "2027-01-01T11:00+02:00",
        ),
        ("double(max(params.x)) > 5000", ["900.00", "8000.00"], ["900.00", "1000.00"]),
        ("min(params.x, '100') < '50'", "9", "60"),
        ("params.x in ['007', '7']", "7", "8"),
        ("params.x >= '17:00'", "17:00:01", "09:30"),
        ("params.x >= 'M'", "Unit 7", "Ann Lee"),
        ("params.x > 'A-100'", "A-200", "A-099"),
        (
            "timestamp(params.x) > timestamp('2027-01-01T00:00:00Z')",
            "2027-01-01T00:00:01Z",
            "2027-01-01T01:00:00+02:00",
        ),
        ("params.x == 1 || params.x == 'one'", "one", None),
        ("type(params.x) == string && params.x == 'all'", "all", 5),
    ],
)
def test_comparisons_that_make_sense_give_their_answer(when, matching, other):
    (match,) = policy(f'when = "{when}"\nreason = "It matched"').judge(refund(x=matching)).matches
    assert match.reason == "It matched"
    assert actions(when, x=other) == (ALLOW, ALLOW)


@pytest.mark.parametrize(
    "source",
    [
        "1 + 2 * 3 > 6 == true",
        "!(1 < 2) || -1 - -2 >= 1 && 7 % 4 != 3",
        "1 > 2 ? 1 < 2 : 2 in [1, 2,] ? [3 > 2] : []",
        "{'a': 1 == 1, 'b': {1: 2}}['a']",
        "(1)in[1]&&(((2>1)))",
        "'a == b' + \"\\\" < \" + '''it's > ''' + r'\\' == 'x'",
        "1 // it's < 2\n < // 0\n 2 // the end",
        "[1, 2, 3].map(n, n > 1, n * 2).filter(n, n <= 4).size() == 1",
        "0x1F > 30u && .5 < 1e3 && b'a' < b'b' && true > false",
        "duration('1h') > duration('59m') && type(1) != type(1.0)",
        "has({'truely': 1}.truely) == !false",
    ],
)
def test_checking_the_comparisons_leaves_the_meaning_of_an_expression_alone(source):
    assert EvaluationContext(refund()).value(source) == cel.evaluate(source)


def test_a_long_condition_works_and_one_too_deep_to_check_is_refused():
    assert actions("||".join(f"params.x=={n}" for n in range(130)), x=129) == (ASK, DENY)
    with pytest.raises(PolicyError, match="too deeply nested"):
        policy(f'when = "{"1+" * 990}1 > 1"')


@pytest.mark.parametrize(
    ("when", "x"),
    [
        ("params.x > 5000", -800000),
        ("params.x >= 0.5", -0.1),
        ("params.x > 0", -1),
        ("5000 < params['x']", -1),
        ("!(params.x <= 5000)", -1),
        ("params.x > 100 && params.x <= 5000", -200),
        ("params.x > 5000 || params.other < 0", -1),
        ("params.x > params.other", -1),
        ("params.x * params.other - 1 > 5000", -1),
        ("double(params.x) > 50", "-80.00"),
        ("params.x > '50'", "-80.00"),
        ("params.x.exists(line, line.n > 5000)", [{"n": 1}, {"n": -1}]),
        ("sum(params.x.map(line, line.n)) > 5000", [{"n": 8000}, {"n": -7000}]),
        ("max(params.x) > 5000", [1, -8000]),
        ("params.x - 5000 >= 0", -1),
        ("5000 - params.x < 0", -1),
        ("!(params.x <= params.other)", -1),
        ("double(params.x) > 50", "-1E+100"),
        ("double(params.x.split(' ')[0]) > 50", "-8000 USD"),
        ("[params.x, params.other].exists(each, each > 5000)", -1),
        ("params.x.map(line, line.n * 2).exists(each, each > 5000)", [{"n": -1}]),
        ("sum(params.x + [1]) > 5000", [-8000]),
        ("params.x > 5000 || (params.other == 8 && params.x < 0)", -800000),
        ("params.x > 5000 || !(params.other == 7 || params.x >= 0)", -800000),
        ("params.other == 8 ? params.x < 0 : params.x > 5000", -800000),
        ("(params.other == 8 ? -params.x : params.x) > 5000", -800000),
        ("params.x.exists(n, n > 5) || params.x.exists(n, params.other == 8 && n < 0)", [-8]),
        ("double(params.x) * 100.0 > 5000", "-8e+003"),
        ("double(params.x) * 100.0 > 5000", "-8e100"),
        ("double(params.x) * 100.0 > 5000", "-" + "0" * 200 + "8"),
    ],
)
def test_a_negative_number_under_a_threshold_asks(when, x):
    assert actions(when, x=x, other=7) == (ASK, ASK)
    assert "is negative" in policy(f'when = "{when}"').judge(refund(x=x, other=7)).matches[0].reason


@pytest.mark.parametrize(
    ("when", "x"),
    [
        ("params.x > 5000 || params.x < -5000", -1),
        ("params.x >= 0 && params.x > 5000", -8000),
        ("params.x > -10", -20),
        ("(params.x > 5000 && params.other == 7) || params.other == 8 || params.x < -5000", -1),
        ("params.other == 7 && (params.x > 5000 || -params.x > 5000)", -1),
        ("(params.x < 0 ? -params.x : params.x) > 5000", -1),
        ("max(params.x, -params.x) > 5000", -1),
        ("params.x != -1 && params.x > 5000", -1),
        ("params.x > 5000 && params.other == 8", -1),
        ("params.x - params.other > 5000", 1),
        ("size(params.x) > 20", [-1]),
        (
            "params.x.exists(l, l.paid && l.n > 5)",
            [{"paid": False, "n": -1}, {"paid": True, "n": 1}],
        ),
    ],
)
def test_a_negative_number_runs_where_the_rule_allows_for_it_or_it_does_not_matter(when, x):
    assert actions(when, x=x, other=7) == (ALLOW, ALLOW)


def test_a_negative_number_does_not_turn_a_denial_into_a_question():
    assert actions("params.x > 5 || params.missing > 5", x=-1) == (ASK, DENY)
    assert actions("params.x > 5 || params.x < 0", x=-1) == (ASK, DENY)


def test_a_negative_number_runs_down_to_the_bound_in_the_tools_schema():
    app = App()

    @app.tool(risk_tier="medium")
    def adjust(cents: Annotated[int, Field(ge=-100)] | None, fee: int = 0) -> None:
        """Change a balance."""

    rules = text('when = "params.cents > 5000 || params.fee > 5"').replace("refund", "adjust")
    loaded = parse_policy(rules, app)
    calls = (refund(cents=cents, fee=fee) for cents, fee in [(-100, 0), (-101, 0), (0, -1)])
    judged = [loaded.judge(replace(call, tool="adjust")).action for call in calls]
    assert judged == [ALLOW, ASK, ASK]


@pytest.mark.parametrize(
    ("of", "action"),
    [
        ("sum(params.x)", ASK),
        ("sum(params.x.filter(n, n >= 0 && n < 100))", ALLOW),
        ("size(params.x)", ALLOW),
    ],
)
def test_a_negative_item_does_not_hide_the_others_from_a_total(of, action):
    loaded = policy(f'total = {{ of = "{of}", within = "1h", over = 5000 }}')
    assert loaded.judge(refund(x=[800000, -799000])).action is action
    assert loaded.judge(refund(x=[800, 799])).action is ALLOW
