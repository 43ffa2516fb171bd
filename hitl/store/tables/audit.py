from typing import Any
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.schemas.enums import Via
from hitl.store.tables.base import JSON, Row, Serial, Timestamp, partial_index


class AuditEventRow(Row):
    """Append-only: a trigger refuses UPDATE, DELETE and TRUNCATE."""

    __tablename__ = "audit_events"
    __table_args__ = (
        sa.Index(None, "tenant", "workflow_id", "seq"),
        sa.Index(None, "call_id", **partial_index("call_id IS NOT NULL")),
        sa.Index(None, "approval_id", **partial_index("approval_id IS NOT NULL")),
    )

    seq: Mapped[Serial] = mapped_column(primary_key=True)
    at: Mapped[Timestamp]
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
    salt: Mapped[UUID] = mapped_column(server_default=sa.text("gen_random_uuid()"))


class AuditValuesRow(Row):
    """An event's params, reasoning or result. Erasing them leaves only their salted digest."""

    __tablename__ = "audit_values"

    digest: Mapped[bytes] = mapped_column(primary_key=True)
    salt: Mapped[bytes]
    content: Mapped[dict[str, Any]]


class AuditSealRow(Row):
    """A signed list of events' hashes, which names the seal before it. Append-only, too."""

    __tablename__ = "audit_seals"

    number: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True, autoincrement=False)
    at: Mapped[str] = mapped_column(comment="By the sealer's clock, as it was signed.")
    previous: Mapped[str]
    key: Mapped[str] = mapped_column(comment="Says which key to try. It is not trusted.")
    events: Mapped[list[tuple[int, str]]] = mapped_column(JSON)
    signature: Mapped[str]
    last_seq: Mapped[int] = mapped_column(sa.BigInteger, unique=True)


class AuditCopyRow(Row):
    """How far the seals have been copied to some write-once storage."""

    __tablename__ = "audit_copies"

    place: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(sa.BigInteger)
