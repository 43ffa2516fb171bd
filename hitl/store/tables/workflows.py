from datetime import datetime
from enum import auto
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.schemas.enums import CaseInsensitiveEnum, WorkflowStatus
from hitl.store.tables.base import (
    JSON,
    AnyJson,
    Counter,
    Flag,
    Row,
    Serial,
    TextArray,
    Timestamp,
    WorkflowForeignKey,
    partial_index,
)

PURGEABLE = sa.text(
    "(status IN ('COMPLETED', 'FAILED', 'CANCELLED') AND (purged_at IS NULL OR erasing))"
)


class Awaits(CaseInsensitiveEnum):
    """What must come next in the transcript."""

    REPLY = auto()
    CONTINUATION = auto()
    RESULTS = auto()
    INPUT = auto()


class PinRow(Row):
    """An agent's definition, stored once for all the workflows that started with it."""

    __tablename__ = "pins"

    digest: Mapped[str] = mapped_column(primary_key=True)
    agent: Mapped[dict[str, Any]]


class WorkflowRow(Row):
    __tablename__ = "workflows"
    __table_args__ = (
        sa.UniqueConstraint("tenant", "workflow_id"),
        sa.Index(None, "tenant", "key"),
        sa.Index(None, "tenant", "caller", "key"),
        sa.Index(None, "tenant", "status", "key"),
        sa.Index(None, "status", "key"),
        sa.Index("workflows_purgeable", "key", postgresql_where=PURGEABLE),
        sa.Index(
            "workflows_forks",
            "tenant",
            "parent_id",
            "key",
            **partial_index("parent_id IS NOT NULL"),
        ),
        sa.CheckConstraint("(status = 'FAILED') = (error IS NOT NULL)", "error"),
        sa.CheckConstraint(
            "CASE WHEN external THEN num_nulls(model, pin_digest) = 2 "
            "ELSE num_nulls(agent, model, pin_digest) = 0 END",
            "agent",
        ),
    )

    key: Mapped[Serial] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    workflow_id: Mapped[str]
    status: Mapped[WorkflowStatus]
    awaits: Mapped[Awaits]
    external: Mapped[Flag] = mapped_column(comment="Its caller runs the loop and the tools.")
    agent: Mapped[str | None]
    model: Mapped[str | None]
    pin_digest: Mapped[str | None] = mapped_column(sa.ForeignKey("pins.digest"))
    start_digest: Mapped[str]
    caller: Mapped[str] = mapped_column(
        server_default="default", comment="The name of the agent token that started it."
    )
    allowed_tools: Mapped[TextArray] = mapped_column(comment="That token's globs. Empty for all.")
    requested_by: Mapped[str | None]
    labels: Mapped[dict[str, Any]] = mapped_column(comment="The caller's `metadata`.")
    trace_id: Mapped[str]
    traceparent: Mapped[str | None] = mapped_column(
        comment="Of its first span, if that was traced."
    )
    request: Mapped[str] = mapped_column(comment="The start of the first user message.")
    latest_message: Mapped[str | None] = mapped_column(comment="The start of the last, if another.")
    output: Mapped[AnyJson]
    error: Mapped[str | None]
    distrust: Mapped[str | None] = mapped_column(comment="Why every call above LOW must ask.")
    distrust_until: Mapped[datetime | None] = mapped_column(comment="Null for no end.")
    parent_id: Mapped[str | None] = mapped_column(comment="Of a fork: its parent's `workflow_id`.")
    parent_checkpoint_id: Mapped[int | None]
    fork_changes: Mapped[TextArray]
    forkers: Mapped[TextArray] = mapped_column(comment="The people who forked it, or an ancestor.")
    fork_history: Mapped[AnyJson] = mapped_column(
        comment="Who made it and each fork that it descends from, and what they wrote."
    )
    copied_masks: Mapped[AnyJson] = mapped_column(comment="What to hide in the messages it copied.")
    has_rejections: Mapped[Flag]
    secrets: Mapped[list[str]] = mapped_column(
        JSON, server_default="[]", comment="The values of its sensitive params, to mask."
    )
    checkpoint_id: Mapped[Counter]
    input_checkpoint_id: Mapped[Counter] = mapped_column(comment="As of the last user message.")
    queued_inputs: Mapped[Counter]
    turns: Mapped[Counter] = mapped_column(comment="Replies since the last message or retry.")
    repeats: Mapped[Counter] = mapped_column(comment="Discarded replies in a row.")
    thinking_from: Mapped[Counter] = mapped_column(
        comment="The thinking in messages before this position is not sent back."
    )
    input_tokens: Mapped[Counter] = mapped_column(sa.BigInteger)
    output_tokens: Mapped[Counter] = mapped_column(sa.BigInteger)
    forgiven_tokens: Mapped[Counter] = mapped_column(sa.BigInteger, comment="As of the last retry.")
    created_at: Mapped[Timestamp]
    purged_at: Mapped[datetime | None]
    erasing: Mapped[Flag] = mapped_column(comment="Its purge has begun, and has yet to finish.")


class InputRow(Row):
    """A user message that waits for its place in the transcript."""

    __tablename__ = "inputs"

    workflow_key: Mapped[WorkflowForeignKey] = mapped_column(primary_key=True)
    seq: Mapped[Serial] = mapped_column(primary_key=True)
    text: Mapped[AnyJson]


class IdempotencyKeyRow(Row):
    """A message or a fork that was asked for under an `Idempotency-Key`."""

    __tablename__ = "idempotency_keys"

    workflow_key: Mapped[WorkflowForeignKey] = mapped_column(primary_key=True)
    key_digest: Mapped[str] = mapped_column(primary_key=True)
    body_digest: Mapped[str]
    workflow_id: Mapped[str] = mapped_column(comment="The one to answer with.")


class MessageRow(Row):
    __tablename__ = "messages"

    workflow_key: Mapped[WorkflowForeignKey] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    packed: Mapped[bytes]


class CheckpointRow(Row):
    __tablename__ = "checkpoints"

    workflow_key: Mapped[WorkflowForeignKey] = mapped_column(primary_key=True)
    checkpoint_id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[WorkflowStatus]
    message_count: Mapped[int]
    unfinished: Mapped[Flag] = mapped_column(comment="The model paused in this reply.")
    input_tokens: Mapped[int] = mapped_column(sa.BigInteger)
    output_tokens: Mapped[int] = mapped_column(sa.BigInteger)
    created_at: Mapped[Timestamp]


class BatchedTurnRow(Row):
    """A request to the model that waits for a batch, or for that batch's result."""

    __tablename__ = "batched_turns"
    __table_args__ = (
        sa.Index(None, "batch_id"),
        sa.Index(None, "queued_at", **partial_index("batch_id IS NULL AND packed_outcome IS NULL")),
    )

    workflow_key: Mapped[WorkflowForeignKey] = mapped_column(primary_key=True)
    custom_id: Mapped[str] = mapped_column(unique=True, comment="New for each try.")
    tries: Mapped[int]
    packed_request: Mapped[bytes]
    size: Mapped[int] = mapped_column(comment="Of the request, in bytes of JSON.")
    queued_at: Mapped[Timestamp]
    batch_id: Mapped[str | None]
    submitted_at: Mapped[datetime | None]
    packed_outcome: Mapped[bytes | None]
