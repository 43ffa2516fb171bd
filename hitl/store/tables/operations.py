"""The tables that keep the service itself running."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.store.tables.base import Counter, Flag, Row, Serial, Timestamp, partial_index


class JobRow(Row):
    __tablename__ = "jobs"
    __table_args__ = (
        sa.UniqueConstraint("kind", "key"),
        sa.Index(None, "kind", "ring_at", **partial_index("failed_at IS NULL")),
        sa.Index("jobs_due", "due_at", **partial_index("failed_at IS NULL")),
        sa.Index(
            "jobs_waiting",
            "tenant",
            "kind",
            "due_at",
            **partial_index("failed_at IS NULL AND leased_until IS NULL"),
        ),
        sa.Index("jobs_failed", "failed_at", **partial_index("failed_at IS NOT NULL")),
        sa.Index(
            "jobs_one_advancing",
            "key",
            unique=True,
            **partial_index("kind IN ('ask_model', 'run_call')"),
        ),
    )

    job_id: Mapped[Serial] = mapped_column(primary_key=True)
    kind: Mapped[str]
    key: Mapped[str] = mapped_column(comment="What it is about. Equal jobs merge.")
    tenant: Mapped[str | None] = mapped_column(comment="With none, it never waits behind others.")
    due_at: Mapped[datetime]
    ring_at: Mapped[datetime] = mapped_column(comment="When the sweep should publish it.")
    rings: Mapped[Counter] = mapped_column(comment="Sweeps that published it to no effect.")
    leased_until: Mapped[datetime | None]
    fence: Mapped[Counter] = mapped_column(comment="Goes up with each claim.")
    again: Mapped[Flag] = mapped_column(comment="It was asked for anew while it ran.")
    delays: Mapped[Counter] = mapped_column(comment="Times that another service made it wait.")
    failures: Mapped[Counter] = mapped_column(comment="Times that it raised or lost its worker.")
    error: Mapped[str | None]
    failed_at: Mapped[datetime | None]
    created_at: Mapped[Timestamp]


class RotationRow(Row):
    """The shifts last read from an on-call calendar."""

    __tablename__ = "rotations"

    source_digest: Mapped[str] = mapped_column(primary_key=True, comment="A feed URL is a secret.")
    shifts: Mapped[list[dict[str, Any]]]
    read_at: Mapped[datetime | None]
    tried_at: Mapped[datetime]
    error: Mapped[str | None]


class AlertRow(Row):
    """Trouble with one cause, counted until the default group is told."""

    __tablename__ = "alerts"

    alert_id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    title: Mapped[str]
    detail: Mapped[str] = mapped_column(comment="Of the latest occurrence.")
    untold: Mapped[int]
    told_at: Mapped[datetime | None]
    audience: Mapped[dict[str, Any] | None] = mapped_column(
        comment="Whom to tell, if not today's default group."
    )


class HeartbeatRow(Row):
    __tablename__ = "heartbeats"

    process: Mapped[str] = mapped_column(primary_key=True)
    duty: Mapped[str] = mapped_column(primary_key=True, comment="A queue, `web` or `sweep`.")
    policy_digest: Mapped[str]
    policy_digests: Mapped[dict[str, Any] | None] = mapped_column(comment="By tenant.")
    policy_problems: Mapped[list[str]]
    seen_at: Mapped[datetime]


class DatabaseIdentityRow(Row):
    """One row, which describes the server that this data was last seen on."""

    __tablename__ = "database_identity"

    is_only_row: Mapped[bool] = mapped_column(primary_key=True, server_default=sa.true())
    copy_id: Mapped[str | None] = mapped_column(comment="Changes with a dump and restore.")
    timeline: Mapped[str | None] = mapped_column(comment="Changes when a standby is promoted.")
    instance: Mapped[str | None] = mapped_column(
        comment="The last server start to be checked with Redis."
    )
    log_id: Mapped[str | None] = mapped_column(comment="Of the list of commits in Redis.")
    check_from: Mapped[datetime | None] = mapped_column(
        comment="A loss of earlier commits has been dealt with."
    )
    failed_over_at: Mapped[datetime | None] = mapped_column(
        comment="Set until that failover has been judged."
    )
    last_swept_at: Mapped[datetime | None] = mapped_column(
        comment="The last sweep before that failover."
    )


class PolicyVersionRow(Row):
    """A version of a tenant's policy that came into force. The next one is compared with it."""

    __tablename__ = "policy_versions"
    __table_args__ = (sa.Index(None, "tenant", "seq"),)

    seq: Mapped[Serial] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    digest: Mapped[str | None] = mapped_column(comment="Null if the tenant's policy was removed.")
    outline: Mapped[dict[str, Any]] = mapped_column(comment="Its keys, with addresses hidden.")
    audience: Mapped[dict[str, Any]] = mapped_column(comment="How to reach its default group.")
    created_at: Mapped[Timestamp]
