"""Works out each group's members today: whoever is on call, or else its fixed members."""

from collections.abc import Collection, Mapping
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.policy import Policy, Roster, Shift, people_on_call
from hitl.store.tables import RotationRow
from hitl.store.transaction import Tx
from hitl.text import digest_of

# A calendar that has not been read for this long may name people who have since been removed.
MAX_CALENDAR_AGE = timedelta(hours=1)


def read(tx: Tx, policy: Policy) -> Roster:
    """Returns today's members of each of the policy's groups, by the group's name."""
    sources = {group.on_call for group in policy.groups.values() if group.on_call}
    on_call_by_source = {source: on_call_now(tx, get_rotation(tx, source)) for source in sources}
    return {
        name: on_call_by_source.get(group.on_call or "") or frozenset(group.members)
        for name, group in policy.groups.items()
    }


def all_members(tx: Tx, policy: Policy) -> frozenset[str]:
    """Returns the policy's admins and today's reviewers, who are the people who may sign in."""
    return policy.admins.union(*read(tx, policy).values())


def members_by_rotation(
    policy: Policy, today: Roster, people: Collection[str]
) -> dict[str, list[str]]:
    """Returns, by rotation, those of `people` who are reviewers only while they are on call."""
    found = {
        _rotation_key(policy, name): sorted(today[name].intersection(people) - set(group.members))
        for name, group in policy.groups.items()
        if group.on_call
    }
    return {key: members for key, members in found.items() if members}


def including_past_shifts(policy: Policy, today: Roster, past: Mapping[str, list[str]]) -> Roster:
    """Returns each group's members today, plus its fixed members and those on call earlier.

    `past` maps each rotation to the people who were on call, as `members_by_rotation` returns it.
    An entry is ignored if its group no longer uses that rotation.
    """
    return {
        name: today[name].union(group.members, past.get(_rotation_key(policy, name), ()))
        for name, group in policy.groups.items()
    }


def get_rotation(tx: Tx, source: str) -> RotationRow | None:
    """Returns the stored copy of an on-call calendar, or None if no read has been tried yet."""
    return tx.first(sa.select(RotationRow).where(RotationRow.source_digest == digest_of(source)))


def on_call_now(tx: Tx, cached: RotationRow | None) -> frozenset[str]:
    """Returns who is on call in a stored calendar, or nobody if the copy is missing or stale."""
    if not (cached and cached.read_at and tx.now - cached.read_at < MAX_CALENDAR_AGE):
        return frozenset()
    return people_on_call((Shift(**shift) for shift in cached.shifts), tx.now)


def store_shifts(tx: Tx, source: str, shifts: list[Shift]) -> RotationRow:
    stored = [shift.model_dump(mode="json") for shift in shifts]
    return _upsert_rotation(tx, source, {"shifts": stored, "read_at": tx.now, "error": None})


def store_error(tx: Tx, source: str, error: str) -> RotationRow:
    """Records why a calendar could not be read, and keeps the shifts that were last read."""
    return _upsert_rotation(tx, source, {"error": error})


def _rotation_key(policy: Policy, group: str) -> str:
    source = policy.spec.groups[group].on_call
    return f"{group} {digest_of(source)}" if source else ""


def _upsert_rotation(tx: Tx, source: str, values: dict[str, object]) -> RotationRow:
    values = {**values, "tried_at": tx.now}
    return tx.one(
        insert(RotationRow)
        .values({"source_digest": digest_of(source), "shifts": [], **values})
        .on_conflict_do_update(index_elements=["source_digest"], set_=values)
        .returning(RotationRow)
    )
