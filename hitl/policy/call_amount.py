"""Finds a call's main amount, such as a refund's cents, so that similar calls can be summed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from hitl.policy.amounts import amount_paths, find_thresholds
from hitl.policy.cel_parser import parse
from hitl.policy.comparisons import as_number
from hitl.policy.expressions import EvaluationContext, EvaluationError
from hitl.policy.spec import RuleSpec
from hitl.policy.verdicts import ProposedCall
from hitl.schemas.enums import RiskTier

_MONEY_NAME = re.compile(
    r"(?:[a-z]+_)*(?:amount|cents|pence|price|cost|total|dollars|euros|usd|eur|gbp)", re.IGNORECASE
)


def amount_expressions(rules: Iterable[RuleSpec], param_names: Iterable[str]) -> Iterator[str]:
    """Yields CEL expressions that may give a call's amount, the likeliest first.

    They are what the rules add up, what they compare with a threshold, and params named like money.
    """
    given = list(rules)
    for source in (each.of for rule in given for each in (rule.total, rule.budget) if each):
        if source and any(path[0] == "params" for path in amount_paths(parse(source))):
            yield source
    for when in filter(None, (rule.when for rule in given)):
        for node in (node for node in parse(when).walk() if node.is_comparison):
            for threshold in find_thresholds(node, set()):
                operand = node.children[threshold.side]
                yield when[operand.start : operand.end]
    yield from (f"params.{name}" for name in param_names if _MONEY_NAME.fullmatch(name))


def read_amount(expression: str, params: dict[str, Any]) -> Decimal | None:
    """Returns the number that an expression gives for these params, or None if it gives none."""
    with suppress(EvaluationError, ValueError):
        value = EvaluationContext(ProposedCall("", params, RiskTier.LOW)).value(expression)
        number = as_number(value)
        if number is not None and number.is_finite():
            return Decimal(str(value)) if isinstance(value, float) else number
    return None
