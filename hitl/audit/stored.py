"""Reads events as they are stored, a page to a transaction."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from hitl.audit.chain import FIELDS, event_hash, salted, timestamp
from hitl.audit.events import Event
from hitl.store.database import Database
from hitl.store.tables import AuditEventRow, AuditValuesRow
from hitl.store.tx import Tx

PAGE = 500

Stored = sa.Row[*tuple[Any, ...]]
"""`FIELDS`, `data`, `salt` and `values_digest`.

From `page`, also `values_salt`, `content`, whether their row is `erased`, and if so the seq of
the `purge`.
"""

_COLUMNS: dict[str, Any] = {name: getattr(AuditEventRow, name) for name in (*FIELDS, "data")} | {
    "via": sa.type_coerce(AuditEventRow.via, sa.Text).label("via"),  # Whatever it was changed to.
    "salt": sa.func.uuid_send(AuditEventRow.salt, type_=sa.LargeBinary).label("salt"),
    "values_digest": AuditEventRow.values_digest,
}
EVENTS = sa.select(*_COLUMNS.values()).order_by(AuditEventRow.seq)
_later = aliased(AuditEventRow)
_PURGE = (
    sa.select(_later.seq)
    .filter_by(tenant=AuditEventRow.tenant, workflow_id=AuditEventRow.workflow_id)
    .where(_later.event == Event.WORKFLOW_PURGED)
    .order_by(_later.seq.desc())  # It is among the workflow's last.
    .limit(1)
    .scalar_subquery()
)
_IS_ERASED = AuditEventRow.values_digest.is_not(None) & AuditValuesRow.digest.is_(None)
# With ties, or a second event with the same seq could hide at the end of a page.
_PAGE = (
    EVENTS.add_columns(AuditValuesRow.salt.label("values_salt"), AuditValuesRow.content)
    .add_columns(_IS_ERASED.label("erased"), sa.case((_IS_ERASED, _PURGE)).label("purge"))
    .outerjoin(AuditValuesRow, AuditValuesRow.digest == AuditEventRow.values_digest)
    .fetch(PAGE, with_ties=True)
)


def page(tx: Tx, after: int | None, *conditions: sa.ColumnElement[bool]) -> Sequence[Stored]:
    later = [] if after is None else [AuditEventRow.seq > after]
    return tx.execute(_PAGE.where(*later, *conditions)).all()


def events(database: Database, *conditions: sa.ColumnElement[bool]) -> Iterator[Stored]:
    after = None
    while True:
        with database.transaction() as tx:
            rows = page(tx, after, *conditions)
        if not rows:
            return
        yield from rows
        after = rows[-1].seq


def newest_seq(tx: Tx) -> int:
    return tx.value(sa.select(sa.func.max(AuditEventRow.seq))) or 0


def fields_of(row: Stored) -> tuple[Any, ...]:
    return row[0], timestamp(row[1]), *row[2 : len(FIELDS)]


def hash_of(row: Stored) -> str:
    values_digest = row.values_digest and row.values_digest.hex()
    return event_hash(fields_of(row), salted(row.salt, row.data), values_digest)
