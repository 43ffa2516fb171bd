"""Example calls with the verdicts they should get: a policy's own tests."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt

from hitl.policy.field_types import Amount, Name, Text, Tier, as_list, one_of
from hitl.policy.policy import Policy
from hitl.policy.toml_parser import TomlTable, parse_document, read_text
from hitl.policy.verdicts import Action, ProposedCall, Verdict
from hitl.schemas.enums import RiskTier
from hitl.text import suggest


def _json_only(table: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(table)
    except TypeError:
        raise ValueError("put dates and times in quotes; a real call has them as text") from None
    return table


JsonObject = Annotated[dict[str, Any], AfterValidator(_json_only)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list)]


class Example(TomlTable):
    name: Text
    tool: Text
    params: JsonObject = Field(default_factory=dict)
    risk_tier: Tier | None = None
    """Unless set, the app's; for a tool that the app lacks, that of an external tool."""
    agent: Text | None = None
    tenant: Text = "default"
    caller: Text = "default"
    requested_by: Text | None = None
    metadata: JsonObject = Field(default_factory=dict)
    earlier: dict[Name, Amount] = Field(default_factory=dict)
    """By rule, the total before this call."""

    expect: Annotated[Action, one_of(*Action)]
    rules: Names | None = None
    shadowed: Names | None = None
    reviewers: dict[Name, StrictInt] | None = None
    """The quorum of each group that must approve."""
    errors: Names = ()
    """The rules that this call is meant to make fail, as a missing param does."""


class _Examples(TomlTable):
    examples: Annotated[tuple[Example, ...], Field(min_length=1)]


@dataclass(frozen=True)
class ExampleResult:
    example: Example
    verdict: Verdict
    failure: str | None
    """None if it passed. Otherwise a line for each difference, then the rules that matched."""


def load_examples(path: Path) -> tuple[Example, ...]:
    return parse_examples(read_text(path), origin=str(path))


def parse_examples(text: str, *, origin: str = "examples") -> tuple[Example, ...]:
    return parse_document(_Examples, text, origin).examples


def run_examples(
    policy: Policy, examples: Iterable[Example], tiers: Mapping[str, RiskTier] | None = None
) -> list[ExampleResult]:
    """`tiers` has the declared tier of each of the app's tools."""
    return [_run(policy, example, (tiers or {}).get(example.tool)) for example in examples]


def _run(policy: Policy, example: Example, declared: RiskTier | None) -> ExampleResult:
    proposal = ProposedCall(
        tool=example.tool,
        params=example.params,
        risk_tier=policy.tier(example.tool, example.risk_tier or declared),
        agent=example.agent,
        tenant=example.tenant,
        requested_by=example.requested_by,
        metadata=example.metadata,
        caller=example.caller,
    )
    verdict = policy.judge(proposal, example.earlier)
    lines = list(_differences(policy, example, verdict))
    lines += _unexpected_errors(policy, example, proposal, passed=not lines)
    if lines:
        lines += [f"matched {match.name}: {match.reason}" for match in verdict.matches]
        lines += [f"matched in shadow {match.name}: {match.reason}" for match in verdict.shadowed]
        if not verdict.matches:
            lines.append(_why_none(policy, proposal))
    return ExampleResult(example, verdict, "\n".join(lines) or None)


def _differences(policy: Policy, example: Example, verdict: Verdict) -> Iterator[str]:
    totals = [total.rule for total in policy.totals(example.tool)]
    for name in example.earlier:
        if name not in totals:
            yield f"earlier: {name!r} is no total rule of {example.tool}; {suggest(name, totals)}"
    if verdict.action is not example.expect:
        yield f"expected {example.expect.lower()}, got {verdict.action.lower()}"
    for key, expected, matches in (
        ("rules", example.rules, verdict.matches),
        ("shadowed", example.shadowed, verdict.shadowed),
    ):
        names = sorted(match.name for match in matches)
        if expected is not None and set(expected) != set(names):
            yield f"expected {key} {sorted(expected)}, got {names}"
    quorums = {
        each.group: each.quorum for each in sorted(verdict.requirements, key=lambda r: r.quorum)
    }
    if example.reviewers is not None and example.reviewers != quorums:
        yield f"expected reviewers {example.reviewers}, got {quorums}"


def _unexpected_errors(
    policy: Policy, example: Example, proposal: ProposedCall, *, passed: bool
) -> Iterator[str]:
    """A broken rule stops every call, so an example that expects a stop would hide the fault."""
    errors = policy.errors(proposal)
    for name in example.errors:
        if name not in errors:
            yield f"errors: {name!r} is not a rule that fails on this call"
    unexpected = {name: cause for name, cause in errors.items() if name not in example.errors}
    if passed and unexpected:
        verdict = policy.judge(proposal, example.earlier, without=unexpected)
        if any(_differences(policy, example, verdict)):
            for name, cause in unexpected.items():
                yield f"passes only because rule {name!r} cannot be evaluated: {cause}"
            yield f"correct the rule or the call; if that is the point, add errors = {[*errors]}"


def _why_none(policy: Policy, proposal: ProposedCall) -> str:
    tried = [rule.name for rule in policy.rules_for(proposal.tool) if rule.enforced]
    rules = f"tried {', '.join(tried)}" if tried else f"none names {proposal.tool}"
    return f"no enforced rule matched ({rules}), and the tier is {proposal.risk_tier.lower()}"
