"""Keeps all workers together to Slack's pace. A job waits for its turn as a row, not in a slot."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.channels.slack.api import Throttled
from hitl.channels.slots import NotYet
from hitl.store.database import Database
from hitl.store.tables import NOW, JobRow, SlackLaneRow
from hitl.store.tx import Tx

POST_GAP = timedelta(seconds=1.05)
"""Slack takes about one post a second in each channel."""

# Turns are further apart than posts, so that one late job does not make all the others miss theirs.
_TURN = timedelta(seconds=1.15)
_WORTH_SLEEPING = timedelta(seconds=0.25)


@dataclass(frozen=True)
class Lane:
    name: str
    gap: timedelta

    @classmethod
    def of_posts(cls, address: str) -> "Lane":
        return cls(address, POST_GAP)

    @property
    def waiting(self) -> str:
        """The error of each job in its queue."""
        return f"Waiting for its turn in Slack: {self.name}."


UPDATES = Lane("chat.update", timedelta(0))


@contextmanager
def turn(database: Database, lane: Lane, *, urgent: bool = True) -> Iterator[None]:
    """For one request. Raises `NotYet` if the lane is busy, or if Slack then says that it is.

    What is not urgent goes only when nothing urgent is waiting.
    """
    with database.transaction() as tx:
        free_at = _lock(tx, lane, tx.now)
        wait = max(free_at - tx.now, timedelta(0))
        if wait > _WORTH_SLEEPING or (not urgent and _queue_length(tx, lane)):
            raise _queued(tx, lane, wait, urgent)
        if lane.gap:
            _lock(tx, lane, tx.now + wait + lane.gap)
    time.sleep(wait.total_seconds())
    try:
        yield
    except Throttled as asked:
        with database.transaction() as tx:
            not_yet = _queued(tx, lane, _lock(tx, lane, tx.now + asked.at_least) - tx.now, urgent)
        raise not_yet from asked


def _lock(tx: Tx, lane: Lane, busy_until: datetime) -> datetime:
    """Returns when the lane is free, which is no sooner than `busy_until`."""
    later = sa.func.greatest(SlackLaneRow.free_at, busy_until)
    return tx.one(
        insert(SlackLaneRow)
        .values(lane=lane.name, free_at=busy_until)
        .on_conflict_do_update(index_elements=["lane"], set_={"free_at": later})
        .returning(SlackLaneRow)
    ).free_at


def _queued(tx: Tx, lane: Lane, wait: timedelta, urgent: bool) -> NotYet:
    why = lane.waiting if urgent else f"Waiting for a lull in Slack: {lane.name}."
    return NotYet(why, wait + _TURN * _queue_length(tx, lane))


def _queue_length(tx: Tx, lane: Lane) -> int:
    """Counted from the jobs themselves, so one that is withdrawn leaves no gap behind."""
    queue = sa.select(sa.func.count()).where(JobRow.error == lane.waiting, JobRow.due_at > NOW)
    return tx.value(queue) or 0
