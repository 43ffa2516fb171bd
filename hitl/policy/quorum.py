"""Who may decide, and how many more must. A roster has today's members of each group."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta

from hitl.people import is_among, person_keys
from hitl.policy.verdicts import Requirement

Roster = Mapping[str, frozenset[str]]


def eligible_voters(
    requirements: Iterable[Requirement], roster: Roster, *, requester: str | None, escalated: bool
) -> frozenset[str]:
    """Everyone whose vote counts toward at least one requirement."""
    return frozenset().union(*(_pool(each, roster, requester, escalated) for each in requirements))


def roster_without(roster: Roster, people: Collection[str]) -> Roster:
    return {name: _except(each, people) for name, each in roster.items()} if people else roster


def votes_needed(
    requirements: Iterable[Requirement],
    roster: Roster,
    approvers: Collection[str],
    *,
    requester: str | None,
    escalated: bool,
) -> int:
    """How many more people must approve, if those in the most groups go first.

    It is 0 exactly when every requirement is met.
    """
    voted = person_keys(approvers)
    missing: Counter[frozenset[str]] = Counter()
    for requirement in requirements:
        pool = person_keys(_pool(requirement, roster, requester, escalated))
        yet_to_vote = pool - voted
        missing[yet_to_vote] = max(missing[yet_to_vote], requirement.quorum - len(pool & voted))

    chosen: set[str] = set()
    while reach := Counter(person for pool in +missing for person in sorted(pool - chosen)):
        ((person, _),) = reach.most_common(1)
        chosen.add(person)
        missing.subtract([pool for pool in missing if person in pool])
    # What is left is owed by groups that have run out of people.
    return len(chosen) + (+missing).total()


def unreachable_requirements(
    requirements: Iterable[Requirement], roster: Roster, *, requester: str | None, escalates: bool
) -> tuple[Requirement, ...]:
    """Those that too few people could meet, even after the escalation if there is to be one."""
    return tuple(
        each
        for each in requirements
        if len(person_keys(_pool(each, roster, requester, escalates))) < each.quorum
    )


def requirements_cover(old: Iterable[Requirement], new: Iterable[Requirement]) -> bool:
    """Whether an approval that met the old requirements is sure to have met the new ones."""
    met = list(old)
    return all(any(_implies(had, wanted) for had in met) for wanted in new)


def _implies(had: Requirement, wanted: Requirement) -> bool:
    return (
        had.group == wanted.group
        and had.quorum >= wanted.quorum
        and had.require_reason >= wanted.require_reason
        and had.require_mfa >= wanted.require_mfa
        and (had.sign_in_within or timedelta.max) <= (wanted.sign_in_within or timedelta.max)
        and had.stand_in in (None, wanted.group, wanted.stand_in)
    )


def _pool(
    requirement: Requirement, roster: Roster, requester: str | None, escalated: bool
) -> frozenset[str]:
    people = roster.get(requirement.group, frozenset())
    if escalated and requirement.stand_in:
        people |= roster.get(requirement.stand_in, frozenset())
    return _except(people, [requester]) if requester else people


def _except(members: frozenset[str], people: Collection[str]) -> frozenset[str]:
    return frozenset(each for each in members if not is_among(each, people))
