"""Adds and removes jobs, in the transaction of the change that causes them."""

from datetime import datetime
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.sql.dml import ReturningInsert

from hitl.jobs.fairness import BUSY_TENANT_JOBS, Lane, busy_tenants, is_tenant_busy
from hitl.jobs.kinds import ADVANCING, Kind
from hitl.store.tables import NOW, JobRow
from hitl.store.transaction import JobMessage, Tx

FRESH = {"rings": 0, "delays": 0, "failures": 0, "error": None, "failed_at": None}

_IS_CROWDED = sa.func.coalesce(
    JobRow.tenant == sa.any_(sa.bindparam("crowding", type_=sa.ARRAY(sa.Text))), False
)
_OVERDUE = (
    sa.select(JobRow.job_id)
    .where(JobRow.kind == sa.bindparam("of_kind"), JobRow.ring_at <= NOW)
    .where(JobRow.failed_at.is_(None), sa.bindparam("behind", type_=sa.Boolean) == _IS_CROWDED)
    .order_by(JobRow.ring_at)
    .limit(sa.bindparam("most"))
    .with_for_update(skip_locked=True)
    .cte()
    .prefix_with("MATERIALIZED")
)
_KINDS = sa.func.unnest(sa.bindparam("kinds", type_=sa.ARRAY(sa.Text))).column_valued("each_kind")
_FIRST_RING = sa.select(sa.func.min(JobRow.ring_at)).where(
    JobRow.kind == _KINDS, JobRow.failed_at.is_(None)
)
_OVERDUE_KINDS = sa.select(_KINDS).where(_FIRST_RING.scalar_subquery() <= NOW)
_BACK_OFF = sa.func.least(JobRow.rings + 1, 4) * sa.bindparam("step", type_=sa.Interval)
_RING_OVERDUE = (
    sa.update(JobRow)
    .where(JobRow.job_id == _OVERDUE.c.job_id)
    .values(ring_at=NOW + _BACK_OFF, rings=JobRow.rings + 1)
    .returning(JobRow)
)
_NEW = insert(JobRow)
_PLACE = JobRow.job_id, is_tenant_busy(sa.bindparam("whose"), sa.bindparam("of_kind"), NOW)
_MERGING = {
    "again": JobRow.leased_until.is_not(None),
    "due_at": sa.func.least(JobRow.due_at, _NEW.excluded.due_at),
    "ring_at": sa.func.coalesce(
        JobRow.leased_until, sa.func.least(JobRow.ring_at, _NEW.excluded.ring_at)
    ),
    **{
        name: sa.case((JobRow.failed_at.is_(None), getattr(JobRow, name)), else_=fresh)
        for name, fresh in FRESH.items()
    },
}
_ENQUEUE = _NEW.on_conflict_do_update(index_elements=["kind", "key"], set_=_MERGING).returning(
    *_PLACE
)
_ENSURE = _NEW.on_conflict_do_nothing().returning(*_PLACE)
_DROP = sa.delete(JobRow).where(
    JobRow.kind == sa.any_(sa.bindparam("kinds", type_=sa.ARRAY(sa.Text))),
    JobRow.key == sa.bindparam("key"),
)


def enqueue(
    tx: Tx, kind: Kind, key: str, *, tenant: str | None = None, due_at: datetime | None = None
) -> None:
    """Merges with an equal job. If that one is running it runs once more; if failed, afresh."""
    _add(tx, _ENQUEUE, kind, key, tenant, due_at or tx.now)


def ensure(
    tx: Tx, kind: Kind, key: str, *, tenant: str | None = None, due_at: datetime | None = None
) -> None:
    """Leaves an equal job as it is, with its lease and its back-off."""
    _add(tx, _ENSURE, kind, key, tenant, due_at or tx.now)


def enqueue_if(tx: Tx, kind: Kind, key: str, wanted: sa.Exists, *, tenant: str) -> None:
    """Like `enqueue`, if `wanted` holds for the bound `key`, or an equal job has yet to finish."""
    _add(tx, _enqueuing_if(wanted), kind, key, tenant, tx.now)


def drop(tx: Tx, key: str, *kinds: Kind) -> None:
    """A worker that holds the job finds that it has lost its lease."""
    tx.queue(_DROP, kinds=list(kinds), key=key)


def drop_advancing(tx: Tx, workflow_key: int) -> None:
    drop(tx, str(workflow_key), *ADVANCING)


def wake(tx: Tx, *conditions: sa.ColumnElement[bool]) -> int:
    """Makes waiting or failed jobs due now, with a clean record."""
    woken = tx.all(
        sa.update(JobRow)
        .where(JobRow.leased_until.is_(None), *conditions)
        .values(due_at=NOW, ring_at=NOW + tx.republish_after, **FRESH)
        .returning(JobRow)
    )
    crowds = busy_tenants(tx) if len(woken) > BUSY_TENANT_JOBS else {}
    tx.to_publish += [
        JobMessage(job.job_id, job.kind, job.tenant in crowds.get(job.kind, ())) for job in woken
    ]
    return len(woken)


def failed(tx: Tx) -> list[JobRow]:
    return tx.all(sa.select(JobRow).where(JobRow.failed_at.is_not(None)).order_by(JobRow.job_id))


def overdue_kinds(tx: Tx) -> set[Kind]:
    """One question, so that a sweep with nothing to do need ask no other."""
    return {Kind(kind) for (kind,) in tx.execute(_OVERDUE_KINDS, {"kinds": list(Kind)})}


def publish_overdue(tx: Tx, lane: Lane, crowds: list[str], limit: int) -> int:
    """Rings for timers that fell due, leases that lapsed, and jobs that no worker took.

    `crowds` are the tenants whose jobs of this kind belong behind.
    """
    if lane.is_behind and not crowds:
        return 0
    which = {"of_kind": lane.kind, "behind": lane.is_behind, "crowding": crowds}
    rung = tx.all(_RING_OVERDUE, **which, most=limit, step=tx.republish_after)
    rings = [JobMessage(job_id, *lane) for job_id in sorted(job.job_id for job in rung)]
    tx.to_publish += rings
    return len(rings)


@cache
def _enqueuing_if(wanted: sa.Exists) -> ReturningInsert[int, bool]:
    names = ("kind", "key", "tenant", "due_at", "ring_at")
    new = {name: sa.bindparam(name, type_=getattr(JobRow, name).type) for name in names}
    unfinished = sa.exists().where(JobRow.kind == new["kind"], JobRow.key == new["key"])
    return _ENQUEUE.from_select(names, sa.select(*new.values()).where(wanted | unfinished))


def _add(
    tx: Tx, statement: Any, kind: Kind, key: str, tenant: str | None, due_at: datetime
) -> None:
    is_due = due_at <= tx.now
    ring_at = tx.now + tx.republish_after if is_due else due_at
    job = {"kind": kind, "key": key, "tenant": tenant, "due_at": due_at, "ring_at": ring_at}
    if not is_due:
        tx.queue(statement, **job, of_kind=kind, whose=None)
    elif added := tx.first(statement, **job, of_kind=kind, whose=tenant):
        tx.to_publish.append(JobMessage(added.job_id, kind, added.is_behind))
