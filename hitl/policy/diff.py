"""Says in plain words how one version of a policy differs from another.

Every key is compared, whether or not this module has heard of it. A change counts as one that may
let more through unless it is known not to.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from hitl.policy.field_types import format_duration
from hitl.policy.policy import Policy
from hitl.schemas.enums import RiskTier
from hitl.text import digest_of, parse_duration

Snapshot = dict[str, Any]
DescribedChange = tuple[bool, str]
"""Whether a change may let more through, and a sentence that describes it."""

_HIDDEN = "hidden address "
_NAMED_TABLES = ("groups", "rules", "tools")
# These decide neither what runs nor who approves it.
_HARMLESS = {"reason", "remind_after", "rejection_reasons", "weekly_summary"}


def _shorter(old: str | None, new: str | None) -> bool:
    return new is not None and (old is None or parse_duration(new) < parse_duration(old))


def _turned_on(old: object, new: object) -> bool:
    return new is True


_IS_STRICTER: dict[str, Callable[[Any, Any], bool]] = {
    "mode": lambda old, new: new == "enforce",
    "action": lambda old, new: new == "deny",
    "quorum": lambda old, new: new > old,
    "require_reason": _turned_on,
    "require_mfa": _turned_on,
    "escalation_decides": lambda old, new: not new,
    "sign_in_within": _shorter,
    "expire_after": _shorter,
    "start_within": _shorter,
    "total.over": lambda old, new: None not in (old, new) and Decimal(new) < Decimal(old),
    "total.within": lambda old, new: None not in (old, new) and _shorter(new, old),
}


@dataclass(frozen=True)
class PolicyDiff:
    loosened: list[str]
    """The changes that may let more calls through, or let more people decide or read."""
    other: list[str]


def policy_snapshot(policy: Policy) -> Snapshot:
    """Returns the policy as JSON to store. Addresses may be secret, so they are hidden."""
    spec = policy.spec.model_dump()
    spec["rules"] = {rule.pop("name"): rule for rule in spec["rules"]}
    spec["defaults"] |= policy.default_requirement.model_dump() | policy.default_timers.model_dump()
    spec["defaults"]["reviewers"] = spec["defaults"].pop("group")
    plain: Snapshot = _plain(spec)
    return plain


def diff_snapshots(old: Snapshot, new: Snapshot) -> PolicyDiff:
    """Compares two outlines. An empty one stands for a tenant that has no policy."""
    found = list(_findings(old, new))
    return PolicyDiff(
        [sentence for loosens, sentence in found if loosens],
        [sentence for loosens, sentence in found if not loosens],
    )


def _findings(old: Snapshot, new: Snapshot) -> Iterator[DescribedChange]:
    if not new:
        yield False, "Drops the whole policy, so this tenant's requests are refused."
        return
    if not old:
        yield True, "Adds a policy for this tenant, which had none."
    for name, before, after in _pairs(old.get("rules", {}), new["rules"]):
        # A rule that asks takes the place of a tier's default reviewers, which may be stricter.
        is_strict = after is not None and after["action"] == "deny"
        inherited = _inherited(old), _inherited(new)
        yield from _of_table(f"rule `{name}`", before, after, is_strict, inherited)
    for name, before, after in _pairs(old.get("groups", {}), new["groups"]):
        yield from _of_table(f"group `{name}`", before, after, after is None)
    for name, before, after in _pairs(old.get("tools", {}), new["tools"]):
        yield _of_tier(name, before, after)
    if old:
        yield from _of_keys("", _top_level(old), _top_level(new))


def _top_level(whole: Snapshot) -> Snapshot:
    return {key: value for key, value in whole.items() if key not in _NAMED_TABLES}


def _inherited(whole: Snapshot) -> Snapshot:
    """What a rule has for the keys that it leaves out."""
    return {"mode": whole.get("mode"), **whole.get("defaults", {})}


def _pairs(old: Snapshot, new: Snapshot) -> Iterator[tuple[str, Any, Any]]:
    return ((key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key))


def _of_table(
    title: str,
    old: Snapshot | None,
    new: Snapshot | None,
    is_strict: bool,
    inherited: tuple[Snapshot, Snapshot] = ({}, {}),
) -> Iterator[DescribedChange]:
    """`is_strict` says whether adding or dropping the whole table is sure to loosen nothing."""
    if old is not None and new is not None:
        yield from _of_keys(f" in {title}", old, new, inherited)
        return
    keys = _flat(old or new or {}).items()
    content = "; ".join(f"{key} = {_show(value)}" for key, value in keys if value is not False)
    yield not is_strict, f"{'Adds' if old is None else 'Drops'} {title}: {content}."


def _of_keys(
    place: str, old: Snapshot, new: Snapshot, inherited: tuple[Snapshot, Snapshot] = ({}, {})
) -> Iterator[DescribedChange]:
    for key, own_before, own_after in _pairs(_flat(old), _flat(new)):
        before = inherited[0].get(key) if own_before is None else own_before
        after = inherited[1].get(key) if own_after is None else own_after
        name, where = key.removeprefix("defaults."), f"{key}{place}"
        matters = name.partition(".")[0] not in _HARMLESS
        if isinstance(before or after, list):
            before, after = before or [], after or []
            # More tools make a rule stricter. In any other list, it is an addition that loosens.
            if added := [each for each in after if each not in before]:
                yield matters and name != "tool", f"Adds {_show(added)} to {where}."
            if dropped := [each for each in before if each not in after]:
                is_people = name in ("members", "admins")
                yield matters and not is_people, f"Drops {_show(dropped)} from {where}."
        elif before != after:
            is_stricter = name in _IS_STRICTER and _IS_STRICTER[name](before, after)
            yield matters and not is_stricter, _changed(where, before, after)


def _of_tier(tool: str, old: str | None, new: str | None) -> DescribedChange:
    if new is None:
        return True, f"Drops the tier of `{tool}`, which was {old}."
    # An outside tool with no entry is high, so even a new entry can lower a tier.
    is_lower = RiskTier(new.upper()).rank < RiskTier((old or "high").upper()).rank
    return is_lower, _changed(f"the tier of `{tool}`", old, new)


def _changed(what: str, old: object, new: object) -> str:
    if old is None:
        return f"Sets {what} to {_show(new)}."
    if new is None:
        return f"Drops {what}, which was {_show(old)}."
    if _show(old) == _show(new):
        return f"Changes {what} to another address."
    return f"Changes {what} from {_show(old)} to {_show(new)}."


def _flat(table: Snapshot, prefix: str = "") -> Snapshot:
    flat: Snapshot = {}
    for key, value in table.items():
        is_table = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


def _show(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_show, value))
    if isinstance(value, bool):
        return str(value).lower()
    text = " ".join(str(value).split())
    if re.fullmatch(f"{_HIDDEN}[0-9a-f]{{64}}", text):
        return "an address that is not shown"
    return f"`{text}`" if " " in text else text


def _plain(value: object) -> Any:
    match value:
        case dict():
            return {key: _plain(each) for key, each in value.items() if each is not None}
        case list() | tuple():
            return [_plain(each) for each in value]
        case Enum():
            return str(value.value).lower()
        case timedelta():
            return format_duration(value)
        case str() if re.match(r"\w+://", value):
            return _HIDDEN + digest_of(value)
        case bool() | int():
            return value
    return str(value)
