"""Keeps a slow service from filling the `control` slots, which clicks and timers need too.

Slack may take half of them, mail a quarter and webhooks an eighth, so some are left even if all
three hang, as they do when the network fails. Each `SimpleChannel` may take another eighth.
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

_SHORTEST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 5
# Jobs in a backlog wait longer, or the process would do little but retry them.
_SECONDS_PER_JOB_AHEAD = 0.05


class WaitForTurn(HitlError):
    """Asks for the job to run again after `delay`, without counting against its retry limits."""

    def __init__(self, reason: str, delay: timedelta) -> None:
        super().__init__(reason)
        self.delay = delay


class SlotLimit:
    """Limits how many of a process's slots one service may take. A job that waits holds none."""

    def __init__(self, database: Database, slots: int, service: str) -> None:
        self._database, self._service = database, service
        self._free = threading.Semaphore(max(slots, 1))
        self._last_admitted = time.monotonic()
        self._timer = TimerThread()

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Holds one of the service's slots, or raises `WaitForTurn` if they are all taken."""
        # While the service keeps up, a turn comes sooner than a job could leave and return.
        timeout = self._last_admitted + _SHORTEST_WAIT_SECONDS - time.monotonic()
        if not self._free.acquire(timeout=max(timeout, 0)):
            stuck_for = time.monotonic() - self._last_admitted
            ahead = self._timer.pending * _SECONDS_PER_JOB_AHEAD
            seconds = min(_SHORTEST_WAIT_SECONDS + stuck_for + ahead, _LONGEST_WAIT_SECONDS)
            raise WaitForTurn(f"{self._service} is slow to answer.", timedelta(seconds=seconds))
        self._last_admitted = time.monotonic()
        try:
            yield
        finally:
            self._free.release()

    @contextmanager
    def release_on_wait(self, job: JobRow) -> Iterator[None]:
        """Catches `WaitForTurn`, releases the job, and publishes it again after the delay."""
        try:
            yield
        except WaitForTurn as wait:
            with self._database.transaction() as tx:
                message = jobs.release(tx, job, wait.delay, error=str(wait))
            # If it were left to the sweep, a short wait would last five seconds.
            self._timer.set(wait.delay.total_seconds(), partial(self._database.publish, [message]))
