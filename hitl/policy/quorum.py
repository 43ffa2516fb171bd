"""Works out who may vote on an approval, and how many more votes it needs."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from typing import Any

from hitl.people import is_among, person_keys
from hitl.policy.verdicts import Requirement

Roster = Mapping[str, frozenset[str]]
"""A roster has today's members of each group, by the group's name."""

# A key of Requirement that is not named below must be unchanged, so a new key fails closed.
_IS_AS_STRICT: dict[str, Callable[[Any, Any], bool]] = {
    "quorum": operator.ge,
    "require_reason": operator.ge,
    "require_mfa": operator.ge,
    "sign_in_within": lambda old, new: (old or timedelta.max) <= (new or timedelta.max),
}
_STAND_IN_KEYS = {"escalate_to", "escalation_decides"}


def eligible_voters(
    requirements: Iterable[Requirement], roster: Roster, *, requester: str | None, escalated: bool
) -> frozenset[str]:
    """Returns everyone whose vote counts toward at least one requirement."""
    return frozenset().union(*(_pool(need, roster, requester, escalated) for need in requirements))


def roster_without(roster: Roster, people: Collection[str]) -> Roster:
    return {name: _except(group, people) for name, group in roster.items()} if people else roster


def votes_needed(
    requirements: Iterable[Requirement],
    roster: Roster,
    approvers: Collection[str],
    *,
    requester: str | None,
    escalated: bool,
) -> int:
    """Returns how many more people must approve, which is 0 only if every requirement is met.

    The count assumes that the people who are in the most groups vote first.
    """
    voted = person_keys(approvers)
    missing: Counter[frozenset[str]] = Counter()
    for requirement in requirements:
        pool = person_keys(_pool(requirement, roster, requester, escalated))
        yet_to_vote = pool - voted
        missing[yet_to_vote] = max(missing[yet_to_vote], requirement.quorum - len(pool & voted))

    chosen: set[str] = set()
    while pools_of := Counter(person for pool in +missing for person in sorted(pool - chosen)):
        ((person, _),) = pools_of.most_common(1)
        chosen.add(person)
        missing.subtract([pool for pool in missing if person in pool])
    # The votes still missing belong to groups that have too few people.
    return len(chosen) + (+missing).total()


def unreachable_requirements(
    requirements: Iterable[Requirement], roster: Roster, *, requester: str | None, escalates: bool
) -> tuple[Requirement, ...]:
    """Returns the requirements whose groups have too few people, even after any escalation."""
    return tuple(
        need
        for need in requirements
        if len(person_keys(_pool(need, roster, requester, escalates))) < need.quorum
    )


def requirements_cover(old: Iterable[Requirement], new: Iterable[Requirement]) -> bool:
    """Returns whether an approval that met the old requirements is sure to meet the new ones."""
    met = list(old)
    return all(any(_implies(before, after) for before in met) for after in new)


def _implies(old: Requirement, new: Requirement) -> bool:
    """Returns whether meeting the old requirement is sure to meet the new one."""
    before, after = dict(old), dict(new)
    keys = (before | after).keys() - _STAND_IN_KEYS
    return old.stand_in in (None, new.group, new.stand_in) and all(
        _IS_AS_STRICT[key](before[key], after[key])
        if key in _IS_AS_STRICT
        else before.get(key) == after.get(key)
        for key in keys
    )


def _pool(
    requirement: Requirement, roster: Roster, requester: str | None, escalated: bool
) -> frozenset[str]:
    """Returns the people whose votes count toward a requirement. The requester is never one."""
    people = roster.get(requirement.group, frozenset())
    if escalated and requirement.stand_in:
        people |= roster.get(requirement.stand_in, frozenset())
    return _except(people, [requester]) if requester else people


def _except(members: frozenset[str], people: Collection[str]) -> frozenset[str]:
    return frozenset(member for member in members if not is_among(member, people))
