"""A tenant with a crowd of jobs waiting has them rung behind everybody else's."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from hitl.jobs.kinds import PRIORITIES, Kind
from hitl.store.tables import NOW, JobRow
from hitl.store.transaction import Tx

BUSY_TENANT_JOBS = 10
"""Of one kind. So another tenant's job waits for about this many, however great the flood."""

_other = sa.alias(JobRow.__table__).c
_WAITS = sa.and_(_other.leased_until.is_(None), _other.failed_at.is_(None))
_BUSY_TENANTS = (
    sa.select(_other.kind, _other.tenant)
    .where(_WAITS, _other.due_at <= NOW, _other.tenant.is_not(None))
    .group_by(_other.kind, _other.tenant)
    .having(sa.func.count() > sa.bindparam("most"))
)


class Lane(NamedTuple):
    """Where a job is rung. Lanes with the same queue and priority share a list."""

    kind: Kind
    is_behind: bool = False

    @property
    def priority(self) -> int:
        return self.kind.priority + PRIORITIES * self.is_behind


LANES = [Lane(kind, is_behind) for is_behind in (False, True) for kind in Kind]


def is_tenant_busy(
    tenant: sa.ColumnElement[str], kind: sa.ColumnElement[str], due_at: sa.ColumnElement[datetime]
) -> sa.Label[bool]:
    """Whether the tenant has a crowd of that kind that is due by then."""
    theirs = _other.kind == kind, _other.tenant == tenant
    ahead = sa.select(_other.due_at).where(_WAITS, _other.due_at <= due_at, *theirs)
    return ahead.offset(BUSY_TENANT_JOBS - 1).exists().label("is_behind")


def busy_tenants(tx: Tx) -> dict[str, list[str]]:
    """The tenants that have a crowd of each kind."""
    tenants = defaultdict(list)
    for kind, tenant in tx.execute(_BUSY_TENANTS, {"most": BUSY_TENANT_JOBS}):
        tenants[kind].append(tenant)
    return tenants
