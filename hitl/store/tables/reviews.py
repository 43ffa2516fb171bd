"""The two questions that people are asked, approvals and resolutions, and their answers."""

from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.schemas.enums import ApprovalStatus, Finding, RiskTier, Via, Vote
from hitl.store.tables.base import (
    AnyJson,
    Flag,
    Row,
    Serial,
    TextArray,
    Timestamp,
    WorkflowForeignKey,
    partial_index,
)


class ReviewRow(Row):
    __abstract__ = True

    review_id: Mapped[str] = mapped_column(primary_key=True, sort_order=-1)
    workflow_key: Mapped[WorkflowForeignKey]
    tenant: Mapped[str]
    workflow_id: Mapped[str]
    call_id: Mapped[str] = mapped_column(sa.ForeignKey("calls.call_id"))
    requirements: Mapped[list[dict[str, Any]]]
    remind_at: Mapped[datetime | None] = mapped_column(comment="Null once done or overtaken.")
    escalate_at: Mapped[datetime | None] = mapped_column(comment="Null once done.")
    escalated: Mapped[Flag]
    delivery_error: Mapped[str | None]
    mail_error: Mapped[str | None]
    on_call: Mapped[dict[str, Any] | None] = mapped_column(
        comment="By rotation, the voters who were on call."
    )
    created_at: Mapped[Timestamp]
    closed_at: Mapped[datetime | None]


class ApprovalRow(ReviewRow):
    __tablename__ = "approvals"
    __table_args__ = (
        sa.Index(None, "workflow_key"),
        sa.Index(None, "tenant", "seq"),
        sa.Index(None, "tenant", "status", "seq"),
        sa.Index(None, "closed_at"),
        sa.Index(
            "approvals_soonest", "expires_at", "review_id", **partial_index("closed_at IS NULL")
        ),
        sa.Index(
            "approvals_deciders",
            "deciders",
            postgresql_using="gin",
            postgresql_with={"fastupdate": "off"},
            **partial_index("closed_at IS NULL"),
        ),
        sa.Index(None, "call_id"),
        sa.Index(
            "approvals_one_pending", "call_id", unique=True, **partial_index("status = 'PENDING'")
        ),
        sa.CheckConstraint("(status = 'PENDING') = (closed_at IS NULL)", "closed_at"),
    )

    seq: Mapped[Serial]
    status: Mapped[ApprovalStatus]
    tool: Mapped[str]
    params: Mapped[dict[str, Any]]
    sensitive: Mapped[TextArray]
    preview: Mapped[dict[str, Any] | None]
    preview_error: Mapped[str | None]
    preview_by: Mapped[datetime | None] = mapped_column(comment="Set while its hook is asked.")
    baseline: Mapped[AnyJson] = mapped_column(comment="The `before` that its voters saw.")
    drift: Mapped[dict[str, Any] | None] = mapped_column(
        comment="The baseline that no longer held."
    )
    search_terms: Mapped[str] = mapped_column(server_default="")
    search_prose: Mapped[str] = mapped_column(server_default="")
    risk_tier: Mapped[RiskTier]
    rules: Mapped[list[dict[str, Any]]]
    policy_digest: Mapped[str]
    deciders: Mapped[list[str]] = mapped_column(comment="The groups that may vote now.")
    requested_by: Mapped[str | None]
    forkers: Mapped[TextArray] = mapped_column(comment="They have asked too.")
    follows: Mapped[str | None] = mapped_column(comment="The edited or rejected approval before.")
    invalid_votes: Mapped[str | None] = mapped_column(
        comment="Why the approval before no longer counted."
    )
    warning: Mapped[str | None]
    expires_at: Mapped[datetime]
    start_within: Mapped[timedelta]
    clicks_awaited_since: Mapped[datetime | None]


class DecisionRow(Row):
    __tablename__ = "decisions"

    approval_id: Mapped[str] = mapped_column(sa.ForeignKey("approvals.review_id"), primary_key=True)
    approver: Mapped[str] = mapped_column(primary_key=True, index=True)
    decision: Mapped[Vote]
    via: Mapped[Via]
    token_id: Mapped[str | None] = mapped_column(comment="If it came through the API.")
    reason: Mapped[str | None]
    do_not_retry: Mapped[Flag]
    decided_at: Mapped[datetime]


class ResolutionRow(ReviewRow):
    __tablename__ = "resolutions"
    __table_args__ = (
        sa.Index(None, "call_id"),
        sa.Index(
            "resolutions_one_open", "call_id", unique=True, **partial_index("closed_at IS NULL")
        ),
        sa.CheckConstraint("(outcome IS NULL) = (takes_effect_at IS NULL)", "takes_effect_at"),
    )

    attempt: Mapped[int]
    cause: Mapped[str]
    outcome: Mapped[Finding | None]
    resolver: Mapped[str | None]
    via: Mapped[Via | None]
    token_id: Mapped[str | None] = mapped_column(comment="If it came through the API.")
    reason: Mapped[str | None]
    result: Mapped[AnyJson]
    takes_effect_at: Mapped[datetime | None]
    overtaken_by: Mapped[str | None] = mapped_column(comment="What closed it, if no answer did.")


class ClickRow(Row):
    """An answer that a channel has acknowledged, and a worker has yet to judge.

    It has no foreign key, so that receiving one waits for no lock.
    """

    __tablename__ = "clicks"
    __table_args__ = (sa.Index(None, "review_id", **partial_index("handled_at IS NULL")),)

    click_id: Mapped[str] = mapped_column(primary_key=True, comment="The same for every copy.")
    review_id: Mapped[str]
    payload: Mapped[dict[str, Any]]
    received_at: Mapped[Timestamp]
    handled_at: Mapped[datetime | None] = mapped_column(index=True)
    refusal: Mapped[str | None] = mapped_column(comment="Why it did not count, to tell its sender.")
