"""Loads a policy from TOML, and makes the checks that span several of its tables."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hitl.app import App
from hitl.people import person_keys
from hitl.policy.name_check import name_problems
from hitl.policy.policy import Policy
from hitl.policy.spec import PolicySpec
from hitl.policy.toml_parser import KeyPath, KeyProblem, parse_document, read_text
from hitl.policy.verdicts import FORKED, RECOVERED, TIER_MATCHES
from hitl.text import suggest

_RawTable = dict[str, Any]


def load_policy(path: Path, app: App | None = None) -> Policy:
    return parse_policy(read_text(path), app, origin=str(path), folder=path.parent)


def parse_policy(
    text: str, app: App | None = None, *, origin: str = "policy", folder: Path = Path()
) -> Policy:
    """Parses and checks a policy's TOML text.

    `origin` names the policy in error messages. Relative paths in the policy start at `folder`.

    Names in the rules must exist in `app` or in the policy's [tools] table. Passing None as `app`
    skips that check, so code that judges calls must pass an App, even an empty one.
    """

    def check_names(spec: PolicySpec) -> Iterable[KeyProblem]:
        return name_problems(spec, app) if app else ()

    return Policy(parse_document(PolicySpec, text, origin, _cross_check, check_names), folder, app)


def _cross_check(document: _RawTable) -> Iterator[KeyProblem]:
    """Yields the problems that span tables. Values of the wrong type are left to validation."""
    raw_groups = _as_table(document.get("groups"))
    groups = {_as_name(name): _as_table(group) for name, group in raw_groups.items()}
    defaults = _as_table(document.get("defaults"))
    rules = [_as_table(rule) for rule in _as_list(document.get("rules"))]

    if len(groups) < len(raw_groups):
        yield ("groups",), "two groups have names that differ only in spaces"
    if len(groups) == 1:
        defaults = {"reviewers": next(iter(groups))} | defaults
    elif groups and "reviewers" not in defaults:
        yield ("defaults", "reviewers"), f"is required with several groups: {', '.join(groups)}"
    for name, group in groups.items():
        if "on_call" in group and not group.get("members"):
            yield ("groups", name, "on_call"), "needs members, who stand in when nobody is on call"
    yield from _check_terms(("defaults",), defaults, {}, groups)
    yield from _check_summary(_as_table(document.get("weekly_summary")), groups)

    names: Counter[str] = Counter()
    for index, rule in enumerate(rules):
        yield from _check_terms(("rules", index), rule, defaults, groups)
        yield from _check_budget(("rules", index, "budget"), rule)
        name = _as_name(rule.get("name")).casefold()
        names[name] += 1
        if name in TIER_MATCHES.values():
            yield ("rules", index, "name"), "is reserved for the tier; choose another"
        elif name in (FORKED, RECOVERED):
            yield ("rules", index, "name"), f"is reserved for {name} workflows; choose another"
        elif name and names[name] == 2:
            yield ("rules", index, "name"), "another rule has this name; each needs its own"


def _check_terms(
    place: KeyPath, own: _RawTable, defaults: _RawTable, groups: dict[str, _RawTable]
) -> Iterator[KeyProblem]:
    for key in ("reviewers", "escalate_to"):
        if (name := _as_name(own.get(key))) and name not in groups:
            yield (*place, key), f"unknown group {name!r}; {suggest(name, groups)}"

    terms = defaults | own
    if own.get("escalation_decides") is True and "escalate_to" not in terms:
        yield (*place, "escalation_decides"), "needs escalate_to, the group that would decide"

    group, quorum = _as_name(terms.get("reviewers")), terms.get("quorum")
    people = person_keys(map(_as_name, _as_list(groups.get(group, {}).get("members"))))
    is_unreachable = isinstance(quorum, int) and 0 < len(people) < quorum
    if is_unreachable and own.keys() & {"reviewers", "quorum"}:
        size = "1 member" if len(people) == 1 else f"{len(people)} members"
        yield (*place, "quorum"), f"{quorum} cannot be reached: group {group!r} has {size}"


def _check_budget(place: KeyPath, rule: _RawTable) -> Iterator[KeyProblem]:
    budget = _as_table(rule.get("budget"))
    if budget and _as_name(rule.get("action")).lower() == "deny":
        yield place, "needs a rule that asks; nobody can approve what this rule denies"
    if "of" in budget and "total" not in budget:
        yield (*place, "total"), "is required with `of`"
    if "total" in budget and "of" not in budget:
        yield (*place, "of"), "is required with `total`, to say what is added up"
    if budget.get("total") == 0:
        yield (*place, "total"), "must be more than zero"


def _check_summary(summary: _RawTable, groups: dict[str, _RawTable]) -> Iterator[KeyProblem]:
    place, name = ("weekly_summary", "group"), _as_name(summary.get("group"))
    if name and name not in groups:
        yield place, f"unknown group {name!r}; {suggest(name, groups)}"
    elif name and not (groups[name].get("slack_channel") or groups[name].get("email")):
        yield place, f"{name!r} cannot be reached; give it a slack_channel, or email = true"


def _as_table(value: object) -> _RawTable:
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _as_name(value: object) -> str:
    return " ".join(value.split()) if isinstance(value, str) else ""
