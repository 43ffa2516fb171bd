"""Lets exactly one of any number of beats start a round of recurring work."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.store.tables import PeriodicRunRow
from hitl.store.transaction import Tx


def last_runs(tx: Tx, names: Collection[str]) -> dict[str, datetime]:
    found = tx.all(sa.select(PeriodicRunRow).where(PeriodicRunRow.name.in_(names)))
    return {each.name: each.due_at for each in found}


def claim_run(tx: Tx, name: str, due_at: datetime, *, after: datetime | None) -> bool:
    """False if another beat has begun one since `after` was read."""
    unchanged = PeriodicRunRow.due_at.is_not_distinct_from(after)
    begun = (
        insert(PeriodicRunRow)
        .values(name=name, due_at=due_at)
        .on_conflict_do_update(index_elements=["name"], set_={"due_at": due_at}, where=unchanged)
    )
    return tx.value(begun.returning(PeriodicRunRow.name)) is not None
