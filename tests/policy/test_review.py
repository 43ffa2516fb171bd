import pytest

from hitl.policy import parse_policy
from hitl.policy.review import ToolFacts, facts_of, review
from hitl.schemas.enums import RiskTier
from tests.cli import shop
from tests.policy.support import policy, text

LARGE = 'when = "params.cents > 1"\n'


def tools(tier="medium"):
    return {"refund": ToolFacts(RiskTier(tier), ["cents", "order_id"])}


@pytest.mark.parametrize(
    ("top", "rules", "tier", "colour", "why"),
    [
        ("", [], "medium", "GREEN", "runs without asking"),
        ("", [LARGE], "low", "YELLOW", "sometimes asks: r1"),
        ("", [LARGE + 'action = "deny"'], "low", "YELLOW", "sometimes denied: r1"),
        ("", [LARGE], "high", "RED", "always asks: high-risk"),
        ("", [LARGE, ""], "low", "RED", "always asks: r2"),
        ("", ["", 'action = "deny"'], "low", "RED", "always denied: r2"),
        ('tools.refund = "critical"', [], "low", "RED", "always asks: critical-risk"),
        (
            'mode = "shadow"',
            [""],
            "high",
            "GREEN",
            "runs without asking (in shadow: r1, high-risk)",
        ),
    ],
)
def test_each_tool_gets_a_colour_and_the_cause(top, rules, tier, colour, why):
    result = review(policy(*rules, top=top), tools(tier))
    assert [(tool.colour, tool.why) for tool in result.tools] == [(colour, why)]
    assert result.warnings == ()


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        (
            text(LARGE).replace("refund", "Refund"),
            "names no tool of the app; did you mean 'refund'?",
        ),
        (
            text('when = "params.cent > 1"'),
            "'cent' is not a param of refund; did you mean 'cents'?",
        ),
        (text("when = \"params['cent'] > 1\""), "'cent' is not a param"),
        (text('when = "has(params.cent)"'), "'cent' is not a param"),
        (text('total = {of = "1", per = "params.order", within = "1h", over = 1}'), "'order_id'?"),
        (text(top='tools.refnd = "high"'), "tools: 'refnd' names no tool"),
        (text(top='tools.refund = "low"'), "stays medium"),
    ],
)
def test_names_that_the_app_lacks_are_flagged(source, warning):
    (only,) = review(parse_policy(source), tools()).warnings
    assert warning in only
    assert review(parse_policy(source), {}).warnings == ()


@pytest.mark.parametrize(
    ("when", "warnings"),
    [
        ("params.cents > 1", 1),
        ("has(params.cents) && params.cents > 1", 0),
        ("params.size() > 1 || metadata.params.x == 'params.y'", 0),
    ],
)
def test_a_param_that_only_some_tools_have_must_be_guarded(when, warnings):
    loaded = parse_policy(text(f'when = "{when}"').replace('"refund"', '"*"'))
    both = tools() | {"ping": ToolFacts(RiskTier.LOW, [])}
    assert len(review(loaded, both).warnings) == warnings


@pytest.mark.parametrize(
    ("when", "warning"),
    [
        ("params.cents == '8000'", "'cents' of refund is a number, but is compared with '8000'"),
        ("(params.order_id >= 7) && true", "'order_id' of refund is text, but is compared with 7"),
        ("params.cents != true", "'cents' of refund is a number, but is compared with true"),
        ("params.cents > -1.5 && params.order_id == 'params.cents == true'", None),
        ("params.cents > 'abc'.size()", None),
    ],
)
def test_a_param_compared_with_a_literal_of_another_type_is_flagged(when, warning):
    found = review(policy(f'when = "{when}"'), facts_of(shop.app)).warnings
    assert found == ((f"rules['r1']: {warning}",) if warning else ())
