"""Rate limits for requests that need no sign-in, counted in PostgreSQL across all processes."""

import math
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.errors import HitlError, RateLimited
from hitl.store.tables import NOW, RateLimitRow
from hitl.store.transaction import Tx
from hitl.text import digest_of


class RateLimitExceeded(RateLimited):
    """A `RateLimit` is used up. The message says how long to wait."""

    def __init__(self, message: str, wait: timedelta) -> None:
        self.retry_after = math.ceil(wait.total_seconds())
        minutes = math.ceil(self.retry_after / 60)
        when = f"{minutes} minutes" if minutes > 1 else "a minute"
        HitlError.__init__(self, f"{message} You can ask again in {when}.")


@dataclass(frozen=True)
class RateLimit:
    """Allows an action `times` times in each `period`, for each key such as an email address."""

    name: str
    times: int
    period: timedelta
    message: str

    def consume(self, tx: Tx, *key: str) -> None:
        """Counts one use, and raises if it is one too many. A refusal does not extend the wait."""
        renewed = RateLimitRow.renews_at <= NOW
        counted = {
            "used": sa.case((renewed, 1), else_=RateLimitRow.used + 1),
            "renews_at": sa.case((renewed, NOW + self.period), else_=RateLimitRow.renews_at),
        }
        row = tx.one(
            insert(RateLimitRow)
            .values(digest=digest_of([self.name, *key]), used=1, renews_at=NOW + self.period)
            .on_conflict_do_update(index_elements=["digest"], set_=counted)
            .returning(RateLimitRow)
        )
        if row.used > self.times:
            raise RateLimitExceeded(self.message, row.renews_at - tx.now)


def delete_expired(tx: Tx) -> None:
    tx.execute(sa.delete(RateLimitRow).where(RateLimitRow.renews_at < NOW))
