from decimal import Decimal

import pytest

from hitl import App
from hitl.policy import parse_policy
from hitl.policy.lint import lint_policy
from tests.policy.support import policy, text

LARGE = 'when = "params.cents > 1"\n'


def tools(tier="medium"):
    app = App()

    @app.tool(risk_tier=tier)
    def refund(cents: int, order_id: str, fee: Decimal) -> None:
        """Refund part of an order."""

    return app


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
    result = lint_policy(policy(*rules, top=top), tools(tier))
    assert [(tool.colour, tool.why) for tool in result.tools] == [(colour, why)]
    assert result.warnings == ()


@pytest.mark.parametrize(
    ("entry", "warning"),
    [
        ('refund = "low"', "tools: 'refund' stays medium, because a policy can only raise a tier"),
        ('refund_v2 = "high"', None),
        ('"github_*" = "low"', None),
    ],
)
def test_a_tier_is_flagged_if_it_has_no_effect(entry, warning):
    found = lint_policy(policy(top=f"tools.{entry}"), tools()).warnings
    assert found == ((warning,) if warning else ())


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
    both = tools()

    @both.tool(risk_tier="low")
    def ping() -> None:
        """Say that it is alive."""

    assert len(lint_policy(loaded, both).warnings) == warnings


@pytest.mark.parametrize(
    ("when", "warning"),
    [
        ("params.cents == '8000'", "'cents' of refund is a number, but is compared with '8000'"),
        ("(params.order_id >= 7) && true", "'order_id' of refund is text, but is compared with 7"),
        ("params.cents != true", "'cents' of refund is a number, but is compared with true"),
        ("params.fee > 5", "'fee' of refund is text, but is compared with 5"),
        ("double(params.fee) > 5", None),
        ("params.cents > -1.5 && params.order_id == 'params.cents == true'", None),
        ("params.cents > 'abc'.size()", None),
    ],
)
def test_a_param_compared_with_a_literal_of_another_type_is_flagged(when, warning):
    found = lint_policy(policy(f'when = "{when}"'), tools()).warnings
    assert found == ((f"rules['r1']: {warning}",) if warning else ())
