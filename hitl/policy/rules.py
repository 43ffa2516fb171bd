"""One rule, with the defaults filled in, and what it makes of a call."""

from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from hitl.policy.expressions import NegativeAmount, Scope, Unevaluable
from hitl.policy.spec import PolicySpec, RuleSpec, Terms
from hitl.policy.totals import Total
from hitl.policy.values import Mode
from hitl.policy.verdicts import Action, Match, Requirement, Timers


@dataclass(frozen=True)
class Objection:
    """One reason not to run a call straight away, and what would overcome it."""

    action: Action
    match: Match
    requirement: Requirement
    timers: Timers
    enforced: bool
    certain: bool = True
    """False if the rule could not be evaluated, and so might not apply."""


def resolve(policy: PolicySpec, terms: Terms) -> tuple[Requirement, Timers]:
    """The terms, with their gaps filled by the policy's defaults and then by the built-in ones."""
    given: dict[str, Any] = {
        key: value
        for table in (policy.defaults, terms)
        for key, value in table
        if value is not None
    }
    given["group"] = given.get("reviewers") or next(iter(policy.groups))
    return Requirement.model_validate(given), Timers.model_validate(given)


class Rule:
    def __init__(self, policy: PolicySpec, spec: RuleSpec) -> None:
        self.spec = spec
        self.name = spec.name
        self.enforced = (spec.mode or policy.mode) is Mode.ENFORCE
        self.total = Total(spec, spec.total) if spec.total else None
        self._requirement, self._timers = resolve(policy, spec)
        self._sources = tuple(spec.expressions.values())

    def covers(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.spec.tool)

    def objection(self, scope: Scope, earlier: Decimal) -> Objection | None:
        try:
            action, certain, match = self.spec.action, True, self._match(scope, earlier)
        except Unevaluable as cause:
            is_negative = isinstance(cause, NegativeAmount)
            action, certain = Action.ASK if is_negative else self.spec.action, False
            outcome = "the call is denied" if action is Action.DENY else "a person must decide"
            reason = f"This rule could not be checked, so {outcome}: {cause}."
            match = Match(name=self.name, reason=reason)
        if match is None:
            return None
        return Objection(action, match, self._requirement, self._timers, self.enforced, certain)

    def error(self, scope: Scope) -> str | None:
        """Why it cannot be evaluated for this call, if it cannot. A negative number is no error."""
        try:
            self._match(scope, Decimal(0))
        except Unevaluable as cause:
            return None if isinstance(cause, NegativeAmount) else str(cause)
        return None

    def _match(self, scope: Scope, earlier: Decimal) -> Match | None:
        scope.require_no_misspelling(self._sources)
        reason = self._reason(scope, earlier, quoting=False)
        if reason is None:
            return None
        # The model is told a denial, and a key may come from metadata that it has never seen.
        if self.spec.action is Action.ASK and self.spec.total and self.spec.total.per:
            quoted = self._reason(scope, earlier, quoting=True)
            return Match(name=self.name, reason=quoted or reason, unquoted=reason)
        return Match(name=self.name, reason=reason)

    def _reason(self, scope: Scope, earlier: Decimal, *, quoting: bool) -> str | None:
        """Why the rule matches, if it does."""
        if not scope.holds(self.spec.when):
            return None
        given = self.spec.reason
        if self.total:
            excess = self.total.excess(scope, earlier, quoting=quoting)
            if excess and given:
                return f"{given}{'' if given[-1] in '.!?' else '.'} {excess}"
            return excess
        return given or self._describe()

    def _describe(self) -> str:
        outcome = "is not allowed" if self.spec.action is Action.DENY else "needs approval"
        condition = f" when {' '.join(self.spec.when.split())}" if self.spec.when else ""
        return f"This tool {outcome}{condition}."
