from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.schemas.enums import Via
from hitl.store.tables.base import Row, Serial, Stamp, only


class AuditEventRow(Row):
    """Append-only: a trigger refuses UPDATE, DELETE and TRUNCATE."""

    __tablename__ = "audit_events"
    __table_args__ = (
        sa.Index(None, "tenant", "workflow_id", "seq"),
        sa.Index(None, "approval_id", **only("approval_id IS NOT NULL")),
    )

    seq: Mapped[Serial] = mapped_column(primary_key=True)
    at: Mapped[Stamp]
    event: Mapped[str]
    actor: Mapped[str]
    via: Mapped[Via]
    tenant: Mapped[str]
    workflow_id: Mapped[str | None]
    call_id: Mapped[str | None]
    approval_id: Mapped[str | None]
    model: Mapped[str | None]
    trace_id: Mapped[str]
    data: Mapped[dict[str, Any]]
    values_digest: Mapped[bytes | None]


class AuditValuesRow(Row):
    """An event's params, reasoning or result. Erasing them leaves only their salted digest."""

    __tablename__ = "audit_values"

    digest: Mapped[bytes] = mapped_column(primary_key=True)
    salt: Mapped[bytes]
    content: Mapped[dict[str, Any]]
