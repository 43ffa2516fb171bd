"""Who is signed in, the links that let people in, and the mail that carries them.

A secret is stored only as its digest. No row has a foreign key, so none waits for a lock.
"""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.store.tables.base import Row, Stamp, only


class SessionRow(Row):
    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    email: Mapped[str]
    proved_at: Mapped[datetime] = mapped_column(comment="When they last proved who they are.")
    by_provider: Mapped[bool]
    multi_factor: Mapped[bool]
    expires_at: Mapped[datetime] = mapped_column(index=True)


class SignInLinkRow(Row):
    __tablename__ = "sign_in_links"

    digest: Mapped[str] = mapped_column(primary_key=True)
    email: Mapped[str]
    destination: Mapped[str] = mapped_column(comment="The page that it leads to.")
    expires_at: Mapped[datetime] = mapped_column(index=True)
    used_at: Mapped[datetime | None]


class ReviewLinkRow(Row):
    __tablename__ = "review_links"

    digest: Mapped[str] = mapped_column(primary_key=True)
    email: Mapped[str]
    tenant: Mapped[str]
    review_id: Mapped[str]
    expires_at: Mapped[datetime] = mapped_column(index=True)
    used_at: Mapped[datetime | None]


class AllowanceRow(Row):
    """How often something has been asked for lately."""

    __tablename__ = "allowances"

    digest: Mapped[str] = mapped_column(primary_key=True)
    used: Mapped[int]
    renews_at: Mapped[datetime] = mapped_column(index=True)


class MailRow(Row):
    """One message to one person. What it says is written when it is sent."""

    __tablename__ = "mails"
    __table_args__ = (
        sa.Index(None, "review_id"),
        sa.Index(None, "thread", "recipient"),
        sa.Index("mails_undelivered", "created_at", **only("error IS NOT NULL")),
    )

    mail_id: Mapped[str] = mapped_column(primary_key=True, comment="Part of its Message-ID.")
    purpose: Mapped[str]
    recipient: Mapped[str]
    tenant: Mapped[str]
    review_id: Mapped[str | None]
    thread: Mapped[str | None]
    nonce: Mapped[str] = mapped_column(comment="With the secret key, it makes the mail's link.")
    details: Mapped[dict[str, Any]]
    created_at: Mapped[Stamp] = mapped_column(index=True)
    sent_at: Mapped[datetime | None]
    error: Mapped[str | None] = mapped_column(comment="Until a mail gets through to them.")
