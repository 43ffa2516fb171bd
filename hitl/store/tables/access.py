"""Who is signed in, the links that let people in, and the mail that carries them.

A secret is stored only as its digest. No row has a foreign key, so none waits for a lock.
"""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.schemas.enums import Role
from hitl.store.tables.base import Row, TextArray, Timestamp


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


class TokenRow(Row):
    __tablename__ = "tokens"
    __table_args__ = (sa.CheckConstraint("role <> 'REVIEWER' OR email IS NOT NULL", "email"),)

    token_id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    tenant: Mapped[str]
    role: Mapped[Role]
    email: Mapped[str | None]
    caller: Mapped[str] = mapped_column(
        server_default="default", comment="Agent tokens with one name are one caller."
    )
    agents: Mapped[TextArray] = mapped_column(comment="Those that it may start. Empty for all.")
    tools: Mapped[TextArray] = mapped_column(
        comment="Globs of those that it may call. Empty for all."
    )
    created_at: Mapped[Timestamp]
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]
