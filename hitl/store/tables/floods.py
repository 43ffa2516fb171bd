"""The tables that decide which reviews get a card or a mail of their own, and which a digest.

They hold no value from a workflow. They have no foreign keys, so they wait for no workflow's lock.
"""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.store.tables.base import Counter, Flag, Row, Serial, Timestamp, partial_index


class CallerAtAddressRow(Row):
    """The columns that name one caller in one Slack channel or mailbox."""

    __abstract__ = True

    seq: Mapped[Serial] = mapped_column(primary_key=True, sort_order=-1)
    medium: Mapped[str]
    """`slack` or `email`."""
    address: Mapped[str]
    """A Slack channel as the policy names it, or an email address."""
    tenant: Mapped[str]
    caller: Mapped[str]
    created_at: Mapped[Timestamp]


class PlacementRow(CallerAtAddressRow):
    """A review that one address must be told of. It waits, has its own card, or is in a digest."""

    __tablename__ = "placements"
    __table_args__ = (
        sa.UniqueConstraint("review_id", "medium", "address"),
        partial_index("placements_undigested", "medium", "address", where="digest_seq IS NULL"),
        sa.Index("placements_in_digest", "digest_seq", "priority", "due_at", "seq"),
    )

    review_id: Mapped[str]
    similarity_key: Mapped[str]
    """Is empty for a resolution, which is similar to nothing."""
    priority: Mapped[int]
    """From 0 for a critical call to 3 for one of low risk."""
    due_at: Mapped[datetime]
    """When an approval expires, or when a resolution was opened."""
    follows_card: Mapped[Flag]
    """Whether an earlier card of the same call told reviewers that this card would follow."""
    digest_seq: Mapped[int | None] = mapped_column(sa.BigInteger)
    delivered: Mapped[Flag]
    """Whether the review's own card or mail has been sent."""
    failures: Mapped[Counter]
    retry_at: Mapped[datetime | None]
    error: Mapped[str | None]


class DigestRow(CallerAtAddressRow):
    """One message that stands for many of a caller's reviews."""

    __tablename__ = "digests"
    __table_args__ = (
        sa.Index(None, "medium", "address"),
        partial_index(
            "digests_one_open",
            *("medium", "address", "tenant", "caller", "similarity_key"),
            unique=True,
            where="NOT closed",
        ),
    )

    similarity_key: Mapped[str]
    """Is empty if the digest is for any of the caller's reviews."""
    closed: Mapped[Flag]
    """Whether none of its reviews is left. The row stays until its message says so."""
    delivered: Mapped[Flag]
    failures: Mapped[Counter]
    retry_at: Mapped[datetime | None]
    unconfirmed: Mapped[Flag]
    """Whether a post was sent that Slack did not confirm."""
    channel: Mapped[str | None]
    ts: Mapped[str | None]
    shown: Mapped[str | None]
    """A hash of what the message is known to show, so that a needless update is skipped."""
    updated_at: Mapped[datetime | None]


class RecentPostRow(CallerAtAddressRow):
    """A message that was sent about a caller's reviews. It counts against the caller's limits."""

    __tablename__ = "recent_posts"
    __table_args__ = (sa.Index(None, "medium", "address", "created_at"),)

    kind: Mapped[str]
    subject: Mapped[str | None]
    """Identifies a digest's reminder or escalation, so that it is not repeated too soon."""
