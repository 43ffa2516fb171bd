"""Lets exactly one of several beat processes start each run of a periodic task."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.store.tables import PeriodicRunRow
from hitl.store.transaction import Tx


def last_runs(tx: Tx, names: Collection[str]) -> dict[str, datetime]:
    found = tx.all(sa.select(PeriodicRunRow).where(PeriodicRunRow.name.in_(names)))
    return {run.name: run.due_at for run in found}


def claim_run(tx: Tx, name: str, due_at: datetime, *, after: datetime | None) -> bool:
    """Records that this process starts the periodic task's run for `due_at`, and returns True.

    `after` is the due time of the previous run. If the stored time is no longer `after`, another
    process came first, and the result is False.
    """
    unchanged = PeriodicRunRow.due_at.is_not_distinct_from(after)
    upsert = (
        insert(PeriodicRunRow)
        .values(name=name, due_at=due_at)
        .on_conflict_do_update(index_elements=["name"], set_={"due_at": due_at}, where=unchanged)
    )
    return tx.value(upsert.returning(PeriodicRunRow.name)) is not None
