"""Mailed links, each of which lets one person answer one review, once.

A link is signed, and honoured by its recorded digest. So neither the key nor a copy of the database
makes one alone, and a new key leaves those already sent as they are.
"""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum, auto

import sqlalchemy as sa
from itsdangerous import Signer
from sqlalchemy.dialects.postgresql import insert

from hitl.identity.tokens import hash_secret
from hitl.store.tables import NOW, ApprovalRow, ResolutionRow, ReviewLinkRow
from hitl.store.transaction import Tx

LIFETIME = timedelta(hours=1)
RETENTION = timedelta(days=30)
"""So long, at least, a dead link can still say what happened."""


class LinkState(StrEnum):
    LIVE = auto()
    USED = auto()
    EXPIRED = auto()
    """Its time is up, or its review has been closed."""

    @classmethod
    def of(cls, used_at: datetime | None, *, in_time: bool) -> "LinkState":
        return cls.USED if used_at else cls.LIVE if in_time else cls.EXPIRED


@dataclass(frozen=True)
class ReviewLink:
    review_id: str
    tenant: str
    email: str
    state: LinkState
    digest: str = field(repr=False)


def issue(tx: Tx, key: str, nonce: str, *, tenant: str, review_id: str, email: str) -> str:
    """Returns the token. The same nonce gives the same one, so a mail's copies share a link."""
    signer = Signer(key, f"link {review_id} {email}", ".", "hmac", hashlib.sha256)
    token = signer.sign(nonce).decode()
    lifetime = {"expires_at": NOW + LIFETIME}
    tx.execute(
        insert(ReviewLinkRow)
        .values(digest=hash_secret(token), tenant=tenant, review_id=review_id, email=email)
        .values(lifetime)
        .on_conflict_do_update(index_elements=["digest"], set_=lifetime)
    )
    return token


def read(tx: Tx, token: str) -> ReviewLink | None:
    row = tx.first(sa.select(ReviewLinkRow).where(ReviewLinkRow.digest == hash_secret(token)))
    if row is None:
        return None
    in_time = tx.now < row.expires_at and bool(tx.value(sa.select(review_is_open(row.review_id))))
    state = LinkState.of(row.used_at, in_time=in_time)
    return ReviewLink(row.review_id, row.tenant, row.email, state, row.digest)


def mark_used(tx: Tx, link: ReviewLink) -> bool:
    """True for only one of any number who try at once."""
    spent = (
        sa.update(ReviewLinkRow)
        .where(ReviewLinkRow.digest == link.digest, review_is_open(link.review_id))
        .where(ReviewLinkRow.used_at.is_(None), ReviewLinkRow.expires_at > NOW)
        .values(used_at=NOW)
    )
    return tx.value(spent.returning(ReviewLinkRow.digest)) is not None


def mark_unused(tx: Tx, link: ReviewLink) -> None:
    """After a refusal that the person can mend."""
    tx.execute(sa.update(ReviewLinkRow).filter_by(digest=link.digest).values(used_at=None))


def delete_expired(tx: Tx) -> None:
    old = ReviewLinkRow.expires_at < NOW - RETENTION
    tx.execute(sa.delete(ReviewLinkRow).where(old, ~review_is_open(ReviewLinkRow.review_id)))


def review_is_open(review_id: object) -> sa.ColumnElement[bool]:
    """`review_id` is an id, or a column of them."""
    return sa.or_(
        *(
            sa.exists().where(table.review_id == review_id, table.closed_at.is_(None))
            for table in (ApprovalRow, ResolutionRow)
        )
    )
