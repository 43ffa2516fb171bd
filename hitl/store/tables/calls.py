from datetime import datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.schemas.enums import CallStatus, ReasonCode, RiskTier
from hitl.store.tables.base import (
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


class CallRow(Row):
    __tablename__ = "calls"
    __table_args__ = (
        sa.UniqueConstraint("workflow_key", "checkpoint_id", "position"),
        sa.Index(None, "tenant", "seq"),
        sa.Index(None, "tenant", "status", "seq"),
        sa.Index(None, "tenant", "created_at"),
        sa.Index(None, "tenant", "deadline"),
        sa.Index("calls_started", "deadline", **partial_index("status = 'STARTED'")),
        sa.Index("calls_unknown", "seq", **partial_index("status = 'UNKNOWN'")),
        sa.Index(
            "calls_one_started",
            "workflow_key",
            unique=True,
            **partial_index("status = 'STARTED' AND checkpoint_id IS NOT NULL"),
        ),
        sa.Index(
            "calls_external_use",
            *("workflow_key", "tool_use_id", "target", "target_digest"),
            unique=True,
            postgresql_nulls_not_distinct=True,
            # A purge erases the request's digest and the target together.
            **partial_index(
                "checkpoint_id IS NULL AND tool_use_id IS NOT NULL AND request_digest IS NOT NULL"
            ),
        ),
        sa.Index(
            "calls_external_open",
            *("workflow_key", "status", "request_digest"),
            **partial_index(
                "checkpoint_id IS NULL AND status IN ('WAITING', 'READY', 'STARTED', 'UNKNOWN')"
            ),
        ),
        sa.Index(
            "calls_unclaimed",
            "start_by",
            **partial_index("checkpoint_id IS NULL AND status = 'READY'"),
        ),
        sa.CheckConstraint("(status = 'SKIPPED') = (reason_code IS NOT NULL)", "reason_code"),
        sa.CheckConstraint(
            "status IN ('WAITING', 'READY', 'SKIPPED') OR (attempt > 0 AND deadline IS NOT NULL)",
            "attempt",
        ),
    )

    call_id: Mapped[str] = mapped_column(primary_key=True)
    seq: Mapped[Serial]
    workflow_key: Mapped[WorkflowForeignKey]
    tenant: Mapped[str]
    workflow_id: Mapped[str]
    checkpoint_id: Mapped[int | None] = mapped_column(
        comment="Of the reply that asked for it. An external call has none, and so no siblings."
    )
    position: Mapped[int]
    tool_use_id: Mapped[str | None]
    request_digest: Mapped[str | None] = mapped_column(comment="Of an external call, as asked.")
    target: Mapped[str | None] = mapped_column(comment="What an external call acts on.")
    target_digest: Mapped[str | None] = mapped_column(comment="Of its details. It is never shown.")
    shares_use_id: Mapped[Flag] = mapped_column(
        comment="With a call for another target. Only one of them may start."
    )
    requested_by: Mapped[str | None]
    agent: Mapped[str | None] = mapped_column(comment="That made an external call.")
    labels: Mapped[dict[str, Any]] = mapped_column(
        server_default="{}", comment="An external call's `metadata`."
    )
    tool: Mapped[str]
    params: Mapped[dict[str, Any]]
    sensitive: Mapped[TextArray]
    sensitive_result: Mapped[AnyJson] = mapped_column(comment="The keys to mask, or true for all.")
    edits: Mapped[Counter]
    risk_tier: Mapped[RiskTier]
    declared_tier: Mapped[str | None] = mapped_column(comment="By an external call's request.")
    idempotent: Mapped[Flag]
    idempotency_key: Mapped[str]
    reasoning: Mapped[str]
    latest_message: Mapped[str | None] = mapped_column(comment="The workflow's, when it was made.")
    policy_digest: Mapped[str]
    verdict: Mapped[str | None] = mapped_column(comment="The policy's first, if it was judged.")
    rules: Mapped[TextArray] = mapped_column(comment="Those that gave that verdict.")
    shadowed: Mapped[TextArray] = mapped_column(comment="Those that matched in shadow mode.")
    status: Mapped[CallStatus]
    approval_id: Mapped[str | None] = mapped_column(comment="The latest.")
    resolution_id: Mapped[str | None] = mapped_column(comment="Of the present attempt.")
    previewing: Mapped[Flag] = mapped_column(comment="Nobody is asked until its hook answers.")
    drifts: Mapped[Counter] = mapped_column(comment="Times that its preview's check asked again.")
    start_by: Mapped[datetime | None]
    attempt: Mapped[Counter]
    reported_attempt: Mapped[Counter] = mapped_column(comment="The last that a worker reported.")
    retries: Mapped[Counter] = mapped_column(comment="Attempts in a row that left no result.")
    deadline: Mapped[datetime | None]
    result: Mapped[AnyJson]
    reason: Mapped[str | None]
    reason_code: Mapped[ReasonCode | None]
    traceback: Mapped[str | None]
    created_at: Mapped[Timestamp]


class ParcelRow(Row):
    """What came with an external call, and is too large to read with its row."""

    __tablename__ = "parcels"

    call_id: Mapped[str] = mapped_column(sa.ForeignKey("calls.call_id"), primary_key=True)
    packed_state: Mapped[bytes | None]
    params_schema: Mapped[AnyJson]


class ShareRow(Row):
    """A cache of what a call adds to a `total` rule. A null key means that it adds nothing."""

    __tablename__ = "shares"

    call_id: Mapped[str] = mapped_column(sa.ForeignKey("calls.call_id"), primary_key=True)
    edits: Mapped[int] = mapped_column(primary_key=True)
    fingerprint: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str | None]
    amount: Mapped[Decimal]


class HoldRow(Row):
    """Stops calls from starting. A null tenant or tool means all."""

    __tablename__ = "holds"
    __table_args__ = (
        sa.UniqueConstraint("tenant", "tool", "for_recovery", postgresql_nulls_not_distinct=True),
    )

    seq: Mapped[Serial] = mapped_column(primary_key=True)
    tenant: Mapped[str | None]
    tool: Mapped[str | None]
    reason: Mapped[str]
    placed_by: Mapped[str]
    for_recovery: Mapped[Flag] = mapped_column(
        comment="It spares low-risk calls, and `hitl release` does not lift it."
    )
    created_at: Mapped[Timestamp]
