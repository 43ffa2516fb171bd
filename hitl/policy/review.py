"""What a policy means for each of an app's tools, and where the two do not fit together."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import auto
from fnmatch import fnmatchcase

from hitl.policy.documents import suggest
from hitl.policy.expressions import params_named
from hitl.policy.policy import Policy
from hitl.policy.rules import Rule
from hitl.policy.verdicts import TIER_MATCHES, Action
from hitl.schemas.enums import RiskTier, Word


@dataclass(frozen=True)
class ToolFacts:
    risk_tier: RiskTier
    params: Collection[str]


class Colour(Word):
    """Whether a tool's calls are stopped always, sometimes or never."""

    RED = auto()
    YELLOW = auto()
    GREEN = auto()


@dataclass(frozen=True)
class ToolReview:
    tool: str
    risk_tier: RiskTier
    """As raised by the policy."""
    colour: Colour
    why: str


@dataclass(frozen=True)
class Review:
    tools: tuple[ToolReview, ...]
    warnings: tuple[str, ...]


def review(policy: Policy, tools: Mapping[str, ToolFacts]) -> Review:
    """With no tools, as in a gate-only service, there is nothing to check names against."""
    return Review(
        tuple(_review_tool(policy, name, tools[name]) for name in sorted(tools)),
        tuple(_warnings(policy, tools)) if tools else (),
    )


def _review_tool(policy: Policy, tool: str, facts: ToolFacts) -> ToolReview:
    tier = policy.tier(tool, facts.risk_tier)
    rules = policy.rules_for(tool)
    enforced = [rule for rule in rules if rule.enforced]
    always = [rule for rule in enforced if not rule.spec.when and not rule.total]
    if denials := [rule for rule in always if rule.spec.action is Action.DENY]:
        colour, why = Colour.RED, f"always denied: {_names(denials)}"
    elif always:
        colour, why = Colour.RED, f"always asks: {_names(always)}"
    elif policy.enforces(tier):
        colour, why = Colour.RED, f"always asks: {TIER_MATCHES[tier]}"
    elif enforced:
        actions = {"asks" if rule.spec.action is Action.ASK else "denied" for rule in enforced}
        colour, why = Colour.YELLOW, f"sometimes {' or '.join(sorted(actions))}: {_names(enforced)}"
    else:
        colour, why = Colour.GREEN, "runs without asking"
    shadowed = [rule.name for rule in rules if not rule.enforced]
    if tier in TIER_MATCHES and not policy.enforces(tier):
        shadowed.append(TIER_MATCHES[tier])
    if shadowed:
        why += f" (in shadow: {', '.join(shadowed)})"
    return ToolReview(tool, tier, colour, why)


def _warnings(policy: Policy, tools: Mapping[str, ToolFacts]) -> Iterator[str]:
    for pattern, tier in policy.spec.tools.items():
        if not any(fnmatchcase(tool, pattern) for tool in tools):
            yield f"tools: {_unknown_tool(pattern, tools)}"
        elif pattern in tools and tier.rank < tools[pattern].risk_tier.rank:
            declared = tools[pattern].risk_tier.lower()
            yield f"tools: {pattern!r} stays {declared}, because a policy can only raise a tier"
    for rule in policy.rules:
        place = f"rules[{rule.name!r}]"
        for pattern in rule.spec.tool:
            if not any(fnmatchcase(tool, pattern) for tool in tools):
                yield f"{place}: {_unknown_tool(pattern, tools)}"
        covered = {tool: facts.params for tool, facts in tools.items() if rule.covers(tool)}
        for problem in _unknown_params(rule, covered):
            yield f"{place}: {problem}"


def _unknown_tool(pattern: str, tools: Collection[str]) -> str:
    return f"{pattern!r} names no tool of the app; {suggest(pattern, tools)}"


def _unknown_params(rule: Rule, covered: Mapping[str, Collection[str]]) -> Iterator[str]:
    total = rule.spec.total
    sources = (rule.spec.when, total.of, total.per) if total else (rule.spec.when,)
    source = " ".join(filter(None, sources))
    for param in sorted(params_named(source)):
        lacking = sorted(tool for tool, params in covered.items() if param not in params)
        guarded = f"has(params.{param})" in source
        if lacking and (len(lacking) == len(covered) or not guarded):
            known = sorted({name for tool in lacking for name in covered[tool]})
            yield f"{param!r} is not a param of {', '.join(lacking)}; {suggest(param, known)}"


def _names(rules: list[Rule]) -> str:
    return ", ".join(rule.name for rule in rules)
