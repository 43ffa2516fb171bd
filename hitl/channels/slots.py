"""Keeps a slow service from filling the `control` slots, which clicks and timers need too.

Slack may take a half of them, mail a quarter and webhooks an eighth. So some are left even if all
three hang, as they do when the network fails.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from hitl import jobs
from hitl.channels.timer_thread import TimerThread
from hitl.errors import HitlError
from hitl.store.database import Database
from hitl.store.tables import JobRow

_MOMENT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 5
# Or a backlog would spend the process on asking for turns.
_SECONDS_PER_JOB_AHEAD = 0.05


class WaitForTurn(HitlError):
    """The job is to come back later, and that is neither a failure nor a delay to count."""

    def __init__(self, why: str, delay: timedelta) -> None:
        super().__init__(why)
        self.delay = delay


class SlotLimit:
    """One service's part of a process's slots. A job waits for its turn as a row."""

    def __init__(self, database: Database, slots: int, service: str) -> None:
        self._database, self._service = database, service
        self._free = threading.Semaphore(max(slots, 1))
        self._last_admitted = time.monotonic()
        self._alarm = TimerThread()

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Raises `NotYet` if all are taken."""
        # While the service keeps up, a turn comes sooner than a job could leave and return.
        patience = self._last_admitted + _MOMENT_SECONDS - time.monotonic()
        if not self._free.acquire(timeout=max(patience, 0)):
            stuck_for = time.monotonic() - self._last_admitted
            ahead = self._alarm.pending * _SECONDS_PER_JOB_AHEAD
            seconds = min(_MOMENT_SECONDS + stuck_for + ahead, _LONGEST_WAIT_SECONDS)
            raise WaitForTurn(f"{self._service} is slow to answer.", timedelta(seconds=seconds))
        self._last_admitted = time.monotonic()
        try:
            yield
        finally:
            self._free.release()

    @contextmanager
    def putting_off(self, job: JobRow) -> Iterator[None]:
        """On `NotYet`, gives the job back until its time."""
        try:
            yield
        except WaitForTurn as wait:
            with self._database.transaction() as tx:
                ring = jobs.release(tx, job, wait.delay, error=str(wait))
            # Left to the sweep, a wait of a moment would last five seconds.
            self._alarm.set(wait.delay.total_seconds(), partial(self._database.publish, [ring]))
