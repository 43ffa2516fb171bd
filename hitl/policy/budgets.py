"""Checks the terms that reviewers grant as a budget, and whether those terms cover a call."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple, Self

from hitl.errors import InvalidInput
from hitl.policy.amounts import amount_paths
from hitl.policy.cel_parser import parse
from hitl.policy.expressions import EvaluationContext, EvaluationError
from hitl.policy.field_types import format_duration, read_duration, to_amount
from hitl.policy.spec import BudgetSpec, RuleSpec
from hitl.policy.totals import EXACT, may_read, strict_amount
from hitl.policy.verdicts import ProposedCall, Requirement, Timers
from hitl.schemas.requests import BudgetTerms
from hitl.text import digest_of


class Measure(NamedTuple):
    """The two values of a call that decide whether a budget covers it: its key and its amount."""

    key: Any
    """The call's value for the rule's `budget.per`, such as a customer id, or None if unset."""
    amount: Decimal | None
    """The call's value for the rule's `budget.of`, or None if unset, negative or unreadable."""


@dataclass(frozen=True)
class Allowance:
    """A budget's limits. `total` and `each` are None if it limits calls but not their amounts."""

    calls: int
    within: timedelta
    total: Decimal | None = None
    each: Decimal | None = None

    @classmethod
    def smallest(cls, granted: Iterable[Self]) -> Self:
        """Combines several grants into one that has the lowest value of each limit."""
        terms = zip(*(vars(one).values() for one in granted), strict=True)
        least: list[Any] = [None if None in values else min(values) for values in terms]
        return cls(*least)

    def covers(self, amount: Decimal | None, calls_used: int, total_used: Decimal | None) -> bool:
        """Returns whether one more call of this amount fits. The caller checks the time."""
        if calls_used >= self.calls:
            return False
        if self.total is None:
            return True
        if amount is None or self.each is None:
            return False
        used = total_used or Decimal(0)
        return used < self.total and amount <= self.each and EXACT.add(used, amount) <= self.total


class BudgetRule:
    """Applies one rule's `budget`, which is the most that the rule's reviewers may grant."""

    def __init__(
        self, rule: RuleSpec, spec: BudgetSpec, requirement: Requirement, timers: Timers
    ) -> None:
        self.name = rule.name
        self.spec = spec
        self.requirement = requirement
        # Default values are left out, so that a key which a later release adds changes no digest.
        parts = rule, requirement, timers
        self.digest = digest_of(
            [part.model_dump(mode="json", exclude_defaults=True) for part in parts]
        )

    def measure(self, proposal: ProposedCall) -> Measure | None:
        """Evaluates the rule's `budget.per` and `budget.of` for a call. None if `per` fails."""
        context = EvaluationContext(proposal)
        try:
            key = context.value(self.spec.per) if self.spec.per else None
        except EvaluationError:
            return None
        return Measure(key, self._amount(context))

    def allowance(self, terms: BudgetTerms, amount: Decimal | None) -> Allowance:
        """Returns the limits of the budget that a reviewer asks for. Raises if the rule forbids it.

        `amount` is the approved call's amount. It is the limit per call unless the terms set one.
        """
        spec = self.spec
        try:
            within = read_duration(terms.within)
        except ValueError as error:
            raise _refusal(f"budget.within: {error}.") from None
        total, each = (None if n is None else to_amount(n) for n in (terms.total, terms.each))
        if terms.calls > spec.calls:
            raise self._over_limit("calls", f"{spec.calls:,} calls")
        if within > spec.within:
            raise self._over_limit("within", format_duration(spec.within))
        if spec.total is None:
            if total is not None or each is not None:
                raise _refusal(
                    f"Rule `{self.name}` only counts calls, so leave out `total` and `each`."
                )
            return Allowance(terms.calls, within)
        if total is None:
            raise _refusal(f"budget.total: Give the most that {spec.of} may add up to.")
        for name, value in (("total", total), ("each", each)):
            if value is not None and value > spec.total:
                raise self._over_limit(name, f"{spec.total:,f} in all")
        if each is None and amount is None:
            raise _refusal(
                f"budget.each: This call's {spec.of} is negative or cannot be read, so give the "
                "most that one call may have."
            )
        return Allowance(terms.calls, within, total, amount if each is None else each)

    def _amount(self, context: EvaluationContext) -> Decimal | None:
        if not self.spec.of:
            return None
        try:
            # A negative item would hide the others, and two negative factors would cancel out.
            for path in amount_paths(parse(self.spec.of)):
                context.require_not_negative(path)
            context.require_no_misspelling((self.spec.of,))
            return strict_amount(context.value(self.spec.of))
        except EvaluationError:
            return None

    def _over_limit(self, term: str, limit: str) -> InvalidInput:
        return _refusal(f"budget.{term}: Rule `{self.name}` permits at most {limit}.")


def reads_sensitive(source: str | None, sensitive: Collection[str]) -> bool:
    """Returns whether an expression may read a masked param, or metadata of the same name."""
    words = re.findall(r"\w+", source or "")
    return may_read(source, sensitive) or not set(words).isdisjoint(sensitive)


def _refusal(message: str) -> InvalidInput:
    return InvalidInput(message, code="invalid_budget")
