"""Limits how many requests for approval one caller may have open."""

import sqlalchemy as sa

from hitl.engine.core import WorkflowTx
from hitl.schemas.enums import ApprovalStatus
from hitl.store.tables import ApprovalRow

# This allows for the approvals that other transactions are adding, which cannot be seen yet.
_UNCOMMITTED = 10_000

_OF_TENANT = ApprovalRow.tenant == sa.bindparam("tenant")
_NEWEST = sa.select(ApprovalRow.seq).where(_OF_TENANT).order_by(ApprovalRow.seq.desc())
_OLDEST_OPEN = (
    sa.select(ApprovalRow.seq)
    .where(_OF_TENANT, ApprovalRow.status == ApprovalStatus.PENDING)
    .order_by(ApprovalRow.seq)
)
_SPAN = sa.select(_NEWEST.limit(1).scalar_subquery() - _OLDEST_OPEN.limit(1).scalar_subquery())
_COUNT = sa.select(sa.func.count()).where(
    _OF_TENANT, ApprovalRow.caller == sa.bindparam("caller"), ApprovalRow.closed_at.is_(None)
)


def why_too_many(locked: WorkflowTx, adding: int) -> str | None:
    """Returns why the caller may not open `adding` more approvals, or None if it may.

    Counting open approvals needs a lock, so a cheap upper bound is tried first: the number of
    approvals that the tenant has created since its oldest open one.
    """
    tx, limit = locked.tx, locked.engine.max_open_requests
    tenant, caller = locked.workflow.tenant, locked.workflow.caller
    if not adding or (tx.value(_SPAN, tenant=tenant) or 0) + _UNCOMMITTED < limit:
        return None
    name = sa.func.hashtextextended(f"hitl.open_requests {tenant} {caller}", 0)
    tx.execute(sa.select(sa.func.pg_advisory_xact_lock(name)))
    count = tx.value(_COUNT, tenant=tenant, caller=caller) or 0
    if count + adding <= limit:
        return None
    return (
        f"The caller `{caller}` may have {limit:,} requests waiting for approval. It has "
        f"{count:,} and asked for {adding:,} more, so nobody was asked. Ask again once some are "
        "decided or cancelled. HITL_MAX_OPEN_REQUESTS sets the limit."
    )
