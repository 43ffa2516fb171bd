"""From a file to a Policy, and the checks that span several of its tables."""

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

Raw = dict[str, Any]


def load_policy(path: Path, app: App | None = None) -> Policy:
    return parse_policy(read_text(path), app, origin=str(path), folder=path.parent)


def parse_policy(
    text: str, app: App | None = None, *, origin: str = "policy", folder: Path = Path()
) -> Policy:
    """`origin` names the text in errors, and relative paths start at `folder`.

    The names in the rules must match `app` or [tools]. A service with no tools of its own passes
    an empty App. Only code that judges no call passes None, which leaves the names unchecked.
    """

    def check_names(spec: PolicySpec) -> Iterable[KeyProblem]:
        return name_problems(spec, app) if app else ()

    return Policy(parse_document(PolicySpec, text, origin, _cross_check, check_names), folder, app)


def _cross_check(document: Raw) -> Iterator[KeyProblem]:
    """Runs before validation, so it passes over whatever has the wrong type."""
    groups = {_word(name): _table(group) for name, group in _table(document.get("groups")).items()}
    defaults = _table(document.get("defaults"))
    rules = [_table(rule) for rule in _list(document.get("rules"))]

    if len(groups) < len(_table(document.get("groups"))):
        yield ("groups",), "two groups have names that differ only in spaces"
    if len(groups) == 1:
        defaults = {"reviewers": next(iter(groups))} | defaults
    elif groups and "reviewers" not in defaults:
        yield ("defaults", "reviewers"), f"is required with several groups: {', '.join(groups)}"
    for name, group in groups.items():
        if "on_call" in group and not group.get("members"):
            yield ("groups", name, "on_call"), "needs members, who stand in when nobody is on call"
    yield from _check_terms(("defaults",), defaults, {}, groups)
    yield from _check_summary(_word(_table(document.get("weekly_summary")).get("group")), groups)

    names: Counter[str] = Counter()
    for index, rule in enumerate(rules):
        yield from _check_terms(("rules", index), rule, defaults, groups)
        name = _word(rule.get("name")).casefold()
        names[name] += 1
        if name in TIER_MATCHES.values():
            yield ("rules", index, "name"), "is reserved for the tier; choose another"
        elif name in (FORKED, RECOVERED):
            yield ("rules", index, "name"), f"is reserved for {name} workflows; choose another"
        elif name and names[name] == 2:
            yield ("rules", index, "name"), "another rule has this name; each needs its own"


def _check_terms(
    place: KeyPath, own: Raw, defaults: Raw, groups: dict[str, Raw]
) -> Iterator[KeyProblem]:
    for key in ("reviewers", "escalate_to"):
        if (name := _word(own.get(key))) and name not in groups:
            yield (*place, key), f"unknown group {name!r}; {suggest(name, groups)}"

    terms = defaults | own
    if own.get("escalation_decides") is True and "escalate_to" not in terms:
        yield (*place, "escalation_decides"), "needs escalate_to, the group that would decide"

    group, quorum = _word(terms.get("reviewers")), terms.get("quorum")
    people = person_keys(map(_word, _list(groups.get(group, {}).get("members"))))
    if (
        own.keys() & {"reviewers", "quorum"}
        and isinstance(quorum, int)
        and 0 < len(people) < quorum
    ):
        size = "1 member" if len(people) == 1 else f"{len(people)} members"
        yield (*place, "quorum"), f"{quorum} cannot be reached: group {group!r} has {size}"


def _check_summary(name: str, groups: dict[str, Raw]) -> Iterator[KeyProblem]:
    place = "weekly_summary", "group"
    if name and name not in groups:
        yield place, f"unknown group {name!r}; {suggest(name, groups)}"
    elif name and not (groups[name].get("slack_channel") or groups[name].get("email")):
        yield place, f"{name!r} cannot be reached; give it a slack_channel, or email = true"


def _table(value: object) -> Raw:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _word(value: object) -> str:
    return " ".join(value.split()) if isinstance(value, str) else ""
