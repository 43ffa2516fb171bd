"""What we know of Slack: where our cards are, and when it will take more."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.store.tables.base import Flag, Row, Serial, Timestamp, partial_index


class SlackPostRow(Row):
    """A message that shows a review's card. It has no foreign key, so it waits for no lock."""

    __tablename__ = "slack_posts"
    __table_args__ = (
        sa.UniqueConstraint("review_id", "channel", "ts", postgresql_nulls_not_distinct=True),
    )

    seq: Mapped[Serial] = mapped_column(primary_key=True)
    review_id: Mapped[str]
    address: Mapped[str] = mapped_column(comment="The channel, as the policy names it.")
    channel: Mapped[str]
    ts: Mapped[str | None] = mapped_column(comment="Null until Slack confirms the post.")
    shown: Mapped[str | None] = mapped_column(comment="The digest of what it is known to say.")
    repeated: Mapped[Flag] = mapped_column(comment="It follows a post that was not confirmed.")
    reminded: Mapped[Flag]


class SlackNoticeRow(Row):
    """An alert or a summary that quotes workflows. It is rewritten when one of them is purged."""

    __tablename__ = "slack_notices"
    __table_args__ = (sa.Index("slack_notices_workflows", "workflow_ids", postgresql_using="gin"),)

    seq: Mapped[Serial] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    channel: Mapped[str]
    ts: Mapped[str]
    workflow_ids: Mapped[list[str]]
    erased: Mapped[dict[str, Any]] = mapped_column(comment="The message without its quotes.")


class SlackLaneRow(Row):
    """Requests that Slack limits together: the posts to one channel, or all updates."""

    __tablename__ = "slack_lanes"

    lane: Mapped[str] = mapped_column(primary_key=True)
    free_at: Mapped[datetime]


class DeliveryRow(Row):
    """One event on its way to one address. It is deleted on arrival."""

    __tablename__ = "deliveries"

    delivery_id: Mapped[str] = mapped_column(primary_key=True, comment="Its `webhook-id`.")
    tenant: Mapped[str]
    workflow_key: Mapped[int | None] = mapped_column(sa.BigInteger)
    event: Mapped[str]
    policy_keys: Mapped[list[str]] = mapped_column(comment="Those that name its address.")
    body: Mapped[str]
    error: Mapped[str | None]


class WebhookSaltRow(Row):
    """One row. No receiver knows it, so none can derive another tenant's signing secret."""

    __tablename__ = "webhook_salt"

    salt: Mapped[str] = mapped_column(primary_key=True)


class MailRow(Row):
    """One message to one person. What it says is written when it is sent."""

    __tablename__ = "mails"
    __table_args__ = (
        sa.Index(None, "review_id"),
        sa.Index(None, "thread", "recipient"),
        sa.Index("mails_undelivered", "created_at", **partial_index("error IS NOT NULL")),
    )

    mail_id: Mapped[str] = mapped_column(primary_key=True, comment="Part of its Message-ID.")
    purpose: Mapped[str]
    recipient: Mapped[str]
    tenant: Mapped[str]
    review_id: Mapped[str | None]
    thread: Mapped[str | None]
    nonce: Mapped[str] = mapped_column(comment="With the secret key, it makes the mail's link.")
    details: Mapped[dict[str, Any]]
    created_at: Mapped[Timestamp] = mapped_column(index=True)
    sent_at: Mapped[datetime | None]
    error: Mapped[str | None] = mapped_column(comment="Until a mail gets through to them.")
