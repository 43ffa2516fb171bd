"""Holds on one tool, one tenant or everything.

Changing them locks the table, which waits for every start that has read it. So once a hold is
placed nothing that it covers starts, and a release misses no call that is being parked.
"""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.schemas.enums import CallStatus
from hitl.store.tables import CallRow, HoldRow
from hitl.store.tx import Tx

# This mode waits for locking reads only. A stronger one would wait for a whole pg_dump.
_LOCK = sa.text("LOCK TABLE hitl.holds IN EXCLUSIVE MODE")
_COVERING = (
    sa.select(HoldRow)
    .where(HoldRow.tenant.is_(None) | (HoldRow.tenant == sa.bindparam("tenant")))
    .where(HoldRow.tool.is_(None) | (HoldRow.tool == sa.bindparam("tool")))
    .order_by(HoldRow.seq)
    .with_for_update(read=True, key_share=True)
)


def covering(tx: Tx, call: CallRow) -> HoldRow | None:
    return tx.first(_COVERING, tenant=call.tenant, tool=call.tool)


def in_force(tx: Tx) -> list[HoldRow]:
    return tx.all(sa.select(HoldRow).order_by(HoldRow.seq))


def escaped(tx: Tx, hold: HoldRow) -> list[CallRow]:
    """The calls that a hold would cover, had they not already started."""
    scope = {name: value for name in ("tenant", "tool") if (value := getattr(hold, name))}
    started = sa.select(CallRow).filter_by(status=CallStatus.STARTED, **scope)
    return tx.all(started.order_by(CallRow.seq))


def place(tx: Tx, tenant: str | None, tool: str | None, reason: str, placed_by: str) -> HoldRow:
    tx.execute(_LOCK)
    why = {"reason": reason, "placed_by": placed_by}
    return tx.one(
        insert(HoldRow)
        .values(tenant=tenant, tool=tool, **why)
        .on_conflict_do_update(index_elements=["tenant", "tool"], set_=why)
        .returning(HoldRow)
    )


def lift(tx: Tx, tenant: str | None, tool: str | None) -> HoldRow | None:
    tx.execute(_LOCK)
    return tx.first(
        sa.delete(HoldRow).where(HoldRow.tenant == tenant, HoldRow.tool == tool).returning(HoldRow)
    )
