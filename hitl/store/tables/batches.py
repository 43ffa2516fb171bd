from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.store.tables.base import Row, Stamp, WorkflowKey, only


class BatchedTurnRow(Row):
    """A request to the model that waits for a batch, or for that batch's result."""

    __tablename__ = "batched_turns"
    __table_args__ = (
        sa.Index(None, "batch_id"),
        sa.Index(None, "queued_at", **only("batch_id IS NULL AND packed_outcome IS NULL")),
    )

    workflow_key: Mapped[WorkflowKey] = mapped_column(primary_key=True)
    custom_id: Mapped[str] = mapped_column(unique=True, comment="New for each try.")
    tries: Mapped[int]
    packed_request: Mapped[bytes]
    size: Mapped[int] = mapped_column(comment="Of the request, in bytes of JSON.")
    queued_at: Mapped[Stamp]
    batch_id: Mapped[str | None]
    submitted_at: Mapped[datetime | None]
    packed_outcome: Mapped[bytes | None]
