"""What a policy means for each of an app's tools, and where the two do not fit together."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import auto
from fnmatch import fnmatchcase

from hitl.app import App
from hitl.policy.documents import suggest
from hitl.policy.expressions import comparisons, params_named
from hitl.policy.policy import Policy
from hitl.policy.rules import Rule
from hitl.policy.verdicts import TIER_MATCHES, Action
from hitl.schemas.enums import RiskTier, Word


@dataclass(frozen=True)
class ToolFacts:
    risk_tier: RiskTier
    params: Collection[str]
    kinds: Mapping[str, str] = field(default_factory=dict)
    """For each param that is always "text", "a number" or "true or false"."""


_KINDS = {"string": "text", "integer": "a number", "number": "a number", "boolean": "true or false"}


def facts_of(app: App) -> dict[str, ToolFacts]:
    return {
        name: ToolFacts(
            tool.risk_tier,
            tool.params.names,
            {
                param: _KINDS[schema["type"]]
                for param, schema in tool.params.schema["properties"].items()
                if str(schema.get("type")) in _KINDS
            },
        )
        for name, tool in app.tools.items()
    }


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
        covered = {tool: facts for tool, facts in tools.items() if rule.covers(tool)}
        for problem in (*_unknown_params(rule, covered), *_mismatches(rule, covered)):
            yield f"{place}: {problem}"


def _unknown_tool(pattern: str, tools: Collection[str]) -> str:
    return f"{pattern!r} names no tool of the app; {suggest(pattern, tools)}"


def _unknown_params(rule: Rule, covered: Mapping[str, ToolFacts]) -> Iterator[str]:
    total = rule.spec.total
    sources = (rule.spec.when, total.of, total.per) if total else (rule.spec.when,)
    source = " ".join(filter(None, sources))
    for param in sorted(params_named(source)):
        lacking = sorted(tool for tool, facts in covered.items() if param not in facts.params)
        guarded = f"has(params.{param})" in source
        if lacking and (len(lacking) == len(covered) or not guarded):
            known = sorted({name for tool in lacking for name in covered[tool].params})
            yield _unknown_param(param, ", ".join(lacking), known)


def _mismatches(rule: Rule, covered: Mapping[str, ToolFacts]) -> Iterator[str]:
    """CEL finds 8000 and '8000' unequal without complaint, so such a rule would never match."""
    for param, literal in comparisons(rule.spec.when or ""):
        given = _KINDS[
            "string" if literal[0] in "'\"" else "boolean" if literal.isalpha() else "number"
        ]
        for tool, facts in covered.items():
            if (kind := facts.kinds.get(param, given)) != given:
                yield f"{param!r} of {tool} is {kind}, but is compared with {literal}"


def doubts_about(tool: str, params: Collection[str], tools: Mapping[str, ToolFacts]) -> list[str]:
    """The names in an example call that the app lacks."""
    if tool not in tools:
        return [_unknown_tool(tool, tools)] if tools else []
    known = tools[tool].params
    return [_unknown_param(param, tool, known) for param in params if param not in known]


def _unknown_param(param: str, tools: str, known: Collection[str]) -> str:
    return f"{param!r} is not a param of {tools}; {suggest(param, known)}"


def _names(rules: list[Rule]) -> str:
    return ", ".join(rule.name for rule in rules)
