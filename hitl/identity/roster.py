"""Today's members of each group: whoever is on call, or else its fixed members."""

from collections.abc import Collection, Mapping
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.policy import Policy, Shift, people_on_call
from hitl.store.tables import RotationRow
from hitl.store.transaction import Tx
from hitl.text import digest_of

Roster = Mapping[str, frozenset[str]]

# A calendar that has not been read for this long may name people who have since been removed.
MAX_CALENDAR_AGE = timedelta(hours=1)


def read(tx: Tx, policy: Policy) -> Roster:
    sources = {group.on_call for group in policy.groups.values() if group.on_call}
    on_duty = {source: on_call_now(tx, get_rotation(tx, source)) for source in sources}
    return {
        name: on_duty.get(group.on_call or "") or frozenset(group.members)
        for name, group in policy.groups.items()
    }


def all_members(tx: Tx, policy: Policy) -> frozenset[str]:
    """Who may sign in."""
    return policy.admins.union(*read(tx, policy).values())


def members_by_rotation(
    policy: Policy, today: Roster, people: Collection[str]
) -> dict[str, list[str]]:
    """Returns those of these people whom only a rotation makes reviewers, by that rotation."""
    found = {
        _rotation_key(policy, name): sorted(today[name].intersection(people) - set(group.members))
        for name, group in policy.groups.items()
        if group.on_call
    }
    return {key: some for key, some in found.items() if some}


def including_past_shifts(policy: Policy, today: Roster, past: Mapping[str, list[str]]) -> Roster:
    """Adds each group's fixed members, and those from `on_shift` if it still has that rotation."""
    return {
        name: today[name].union(group.members, past.get(_rotation_key(policy, name), ()))
        for name, group in policy.groups.items()
    }


def _rotation_key(policy: Policy, group: str) -> str:
    source = policy.spec.groups[group].on_call
    return f"{group} {digest_of(source)}" if source else ""


def get_rotation(tx: Tx, source: str) -> RotationRow | None:
    return tx.first(sa.select(RotationRow).where(RotationRow.source_digest == digest_of(source)))


def on_call_now(tx: Tx, cached: RotationRow | None) -> frozenset[str]:
    if not (cached and cached.read_at and tx.now - cached.read_at < MAX_CALENDAR_AGE):
        return frozenset()
    return people_on_call((Shift(**each) for each in cached.shifts), tx.now)


def store_shifts(tx: Tx, source: str, shifts: list[Shift]) -> RotationRow:
    stored = [shift.model_dump(mode="json") for shift in shifts]
    return _store(tx, source, {"shifts": stored, "read_at": tx.now, "error": None})


def store_error(tx: Tx, source: str, error: str) -> RotationRow:
    return _store(tx, source, {"error": error})


def _store(tx: Tx, source: str, news: dict[str, object]) -> RotationRow:
    news = {**news, "tried_at": tx.now}
    return tx.one(
        insert(RotationRow)
        .values({"source_digest": digest_of(source), "shifts": [], **news})
        .on_conflict_do_update(index_elements=["source_digest"], set_=news)
        .returning(RotationRow)
    )
