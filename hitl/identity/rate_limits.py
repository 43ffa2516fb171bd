"""Limits on what anybody may ask for without signing in. They hold across processes."""

import math
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.errors import HitlError, RateLimited
from hitl.store.tables import NOW, AllowanceRow
from hitl.store.transaction import Tx
from hitl.text import digest_of


class RateLimitExceeded(RateLimited):
    def __init__(self, message: str, wait: timedelta) -> None:
        self.retry_after = math.ceil(wait.total_seconds())
        minutes = math.ceil(self.retry_after / 60)
        when = f"{minutes} minutes" if minutes > 1 else "a minute"
        HitlError.__init__(self, f"{message} You can ask again in {when}.")


@dataclass(frozen=True)
class RateLimit:
    name: str
    times: int
    period: timedelta
    refusal: str

    def take(self, tx: Tx, *whose: str) -> None:
        """Raises `TooOften`. Asking in vain does not lengthen the wait."""
        renewed = AllowanceRow.renews_at <= NOW
        row = tx.one(
            insert(AllowanceRow)
            .values(digest=digest_of([self.name, *whose]), used=1, renews_at=NOW + self.period)
            .on_conflict_do_update(
                index_elements=["digest"],
                set_={
                    "used": sa.case((renewed, 1), else_=AllowanceRow.used + 1),
                    "renews_at": sa.case(
                        (renewed, NOW + self.period), else_=AllowanceRow.renews_at
                    ),
                },
            )
            .returning(AllowanceRow)
        )
        if row.used > self.times:
            raise RateLimitExceeded(self.refusal, row.renews_at - tx.now)


def delete_expired(tx: Tx) -> None:
    tx.execute(sa.delete(AllowanceRow).where(AllowanceRow.renews_at < NOW))
