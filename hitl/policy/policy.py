"""One rule, with the defaults filled in, and what it makes of a call.

JOINED: Where a policy sends its events.

JOINED: A loaded policy, and how it judges a call.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

from hitl.app import App
from hitl.policy.expressions import EvaluationContext, EvaluationError, NegativeAmount
from hitl.policy.field_types import Mode
from hitl.policy.param_schemas import ParamSchema
from hitl.policy.schedule import Schedule, compute_schedule
from hitl.policy.spec import Group, PolicySpec, RuleSpec, Terms
from hitl.policy.totals import TotalRule
from hitl.policy.verdicts import (
    TIER_MATCHES,
    Action,
    ProposedCall,
    Requirement,
    RuleMatch,
    Timers,
    Verdict,
)
from hitl.schemas.enums import RiskTier
from hitl.text import digest_of


@dataclass(frozen=True)
class RuleResult:
    """One reason not to run a call straight away, and what would overcome it."""

    action: Action
    match: RuleMatch
    requirement: Requirement
    timers: Timers
    enforced: bool
    certain: bool = True
    """False if the rule could not be evaluated, and so might not apply."""


def resolve_terms(policy: PolicySpec, terms: Terms) -> tuple[Requirement, Timers]:
    """The terms, with their gaps filled by the policy's defaults and then by the built-in ones."""
    given: dict[str, Any] = {
        key: value
        for table in (policy.defaults, terms)
        for key, value in table
        if value is not None
    }
    given["group"] = given.get("reviewers") or next(iter(policy.groups))
    return Requirement.model_validate(given), Timers.model_validate(given)


class PolicyRule:
    def __init__(self, policy: PolicySpec, spec: RuleSpec) -> None:
        self.spec = spec
        self.name = spec.name
        self.enforced = (spec.mode or policy.mode) is Mode.ENFORCE
        self.total = TotalRule(spec, spec.total) if spec.total else None
        self._requirement, self._timers = resolve_terms(policy, spec)
        self._sources = tuple(spec.expressions.values())

    def covers(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.spec.tool)

    def objection(self, scope: EvaluationContext, earlier: Decimal) -> RuleResult | None:
        try:
            action, certain, match = self.spec.action, True, self._match(scope, earlier)
        except EvaluationError as cause:
            is_negative = isinstance(cause, NegativeAmount)
            action, certain = Action.ASK if is_negative else self.spec.action, False
            outcome = "the call is denied" if action is Action.DENY else "a person must decide"
            reason = f"This rule could not be checked, so {outcome}: {cause}."
            match = RuleMatch(name=self.name, reason=reason)
        if match is None:
            return None
        return RuleResult(action, match, self._requirement, self._timers, self.enforced, certain)

    def error(self, scope: EvaluationContext) -> str | None:
        """Why it cannot be evaluated for this call, if it cannot. A negative number is no error."""
        try:
            self._match(scope, Decimal(0))
        except EvaluationError as cause:
            return None if isinstance(cause, NegativeAmount) else str(cause)
        return None

    def _match(self, scope: EvaluationContext, earlier: Decimal) -> RuleMatch | None:
        scope.require_no_misspelling(self._sources)
        reason = self._reason(scope, earlier, quoting=False)
        if reason is None:
            return None
        # The model is told a denial, and a key may come from metadata that it has never seen.
        if self.spec.action is Action.ASK and self.spec.total and self.spec.total.per:
            quoted = self._reason(scope, earlier, quoting=True)
            return RuleMatch(name=self.name, reason=quoted or reason, unquoted=reason)
        return RuleMatch(name=self.name, reason=reason)

    def _reason(self, scope: EvaluationContext, earlier: Decimal, *, quoting: bool) -> str | None:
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


_TOP_LEVEL = "webhook"


class WebhookUrls:
    """An address may hold a password, so everything else knows it by its key in the policy."""

    def __init__(self, spec: PolicySpec) -> None:
        of_groups = {_key_of(name): group.webhook for name, group in spec.groups.items()}
        named = {_TOP_LEVEL: spec.webhook, **of_groups}
        self._addresses = {key: address for key, address in named.items() if address}
        self.keys = tuple(self._addresses)

    def audiences(self, groups: Iterable[str]) -> list[list[str]]:
        """For each address that hears of these groups' approvals, the keys that name it."""
        by_address: dict[str, list[str]] = {}
        for key in (_TOP_LEVEL, *map(_key_of, sorted(groups))):
            if address := self._addresses.get(key):
                by_address.setdefault(address, []).append(key)
        return list(by_address.values())

    def address(self, keys: Iterable[str]) -> str | None:
        """Of the first of them that is set."""
        return next(filter(None, map(self._addresses.get, keys)), None)


def _key_of(group: str) -> str:
    return f"groups.{group}.webhook"


_NOTHING_EARLIER: Mapping[str, Decimal] = MappingProxyType({})


class Policy:
    """Immutable, so threads can share it."""

    def __init__(self, spec: PolicySpec, folder: Path, app: App | None = None) -> None:
        """`folder` is where the policy's relative paths start."""
        self.spec = spec
        self.digest = digest_of(spec.model_dump(mode="json"))
        self.groups: Mapping[str, Group] = MappingProxyType(
            {name: _anchored(group, folder) for name, group in spec.groups.items()}
        )
        self.rules = tuple(PolicyRule(spec, rule) for rule in spec.rules)
        self.default_requirement, self.default_timers = resolve_terms(spec, spec.defaults)
        self.admins = frozenset(spec.admins)
        self.webhooks = WebhookUrls(spec)
        self.rejection_reasons = spec.rejection_reasons
        tools = app.tools if app else {}
        self._schemas = {name: ParamSchema(tool.params.schema) for name, tool in tools.items()}
        # Bounded, because callers choose the names of external tools.
        self.rules_for = lru_cache(maxsize=1024)(self._find_rules)

    def tier(self, tool: str, declared: RiskTier | None) -> RiskTier:
        """The highest of the declared tier and those under [tools]. With neither, it is high."""
        tiers = [tier for pattern, tier in self.spec.tools.items() if fnmatchcase(tool, pattern)]
        if declared:
            tiers.append(declared)
        return max(tiers, key=lambda tier: tier.rank, default=RiskTier.HIGH)

    def external_tier(self, tool: str, declared: RiskTier) -> RiskTier:
        """Its caller's word can raise a tier, but never set one."""
        return max(self.tier(tool, None), declared, key=lambda tier: tier.rank)

    def totals(self, tool: str) -> tuple[TotalRule, ...]:
        return tuple(rule.total for rule in self.rules_for(tool) if rule.total)

    def judge(
        self,
        proposal: ProposedCall,
        earlier: Mapping[str, Decimal] = _NOTHING_EARLIER,
        *,
        without: Collection[str] = (),
    ) -> Verdict:
        """`earlier` has, by `Total.rule`, the sum of the other calls that share this call's key.

        `without` names rules to leave out, so that a test can tell what its verdict rests on.
        """
        objections = self._objections(proposal, earlier, without)
        shadowed = tuple(each.match for each in objections if not each.enforced)
        enforced = [each for each in objections if each.enforced]
        if denials := tuple(each.match for each in enforced if each.action is Action.DENY):
            return Verdict(Action.DENY, denials, (), self.default_timers, shadowed)
        if not enforced:
            return Verdict(Action.ALLOW, (), (), self.default_timers, shadowed)
        requirements = [each.requirement for each in enforced]
        if proposal.risk_tier is RiskTier.CRITICAL:
            requirements = [r.model_copy(update={"require_reason": True}) for r in requirements]
        return Verdict(
            Action.ASK,
            tuple(each.match for each in enforced),
            tuple(dict.fromkeys(requirements)),
            Timers.earliest(each.timers for each in enforced),
            shadowed,
        )

    def errors(self, proposal: ProposedCall) -> dict[str, str]:
        """The rules that cannot be evaluated for this call, each with the cause."""
        scope, rules = self._scope(proposal), self.rules_for(proposal.tool)
        return {rule.name: cause for rule in rules if (cause := rule.error(scope))}

    def schedule(
        self, timers: Timers, now: datetime, *, expires: bool = True, escalates: bool = True
    ) -> Schedule:
        """When a request made now falls due. A stage that is turned off displaces no other."""
        return compute_schedule(
            timers, now, self.spec.calendar, expires=expires, escalates=escalates
        )

    def enforces(self, tier: RiskTier) -> bool:
        """Whether a call of this tier is stopped even if no rule matches."""
        return tier is RiskTier.CRITICAL or (
            tier is RiskTier.HIGH and self.spec.mode is Mode.ENFORCE
        )

    def _find_rules(self, tool: str) -> tuple[PolicyRule, ...]:
        return tuple(rule for rule in self.rules if rule.covers(tool))

    def _scope(self, proposal: ProposedCall) -> EvaluationContext:
        return EvaluationContext(proposal, self._schemas.get(proposal.tool))

    def _objections(
        self, proposal: ProposedCall, earlier: Mapping[str, Decimal], without: Collection[str]
    ) -> list[RuleResult]:
        scope, tier = self._scope(proposal), proposal.risk_tier
        found = [
            objection
            for rule in self.rules_for(proposal.tool)
            if rule.name not in without
            and (objection := rule.objection(scope, earlier.get(rule.name, Decimal(0))))
        ]
        # A rule that matches takes the tier's place, but a shadow rule not an enforced tier's.
        enforced = self.enforces(tier)
        governed = any(each.certain and (each.enforced or not enforced) for each in found)
        if tier in TIER_MATCHES and not governed:
            reason = f"Every {TIER_MATCHES[tier]} call needs approval."
            match = RuleMatch(name=TIER_MATCHES[tier], reason=reason)
            found.append(
                RuleResult(
                    Action.ASK, match, self.default_requirement, self.default_timers, enforced
                )
            )
        return found


def _anchored(group: Group, folder: Path) -> Group:
    if not group.on_call or group.on_call.startswith(("http://", "https://")):
        return group
    # Links stay unresolved: Kubernetes replaces the folder that they point to on each update.
    return group.model_copy(update={"on_call": str(folder.absolute() / group.on_call)})
