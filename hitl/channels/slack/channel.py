"""The workers' side of Slack."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from hitl import jobs
from hitl.channels.alarm import Alarm
from hitl.channels.logged import pass_on_alert
from hitl.channels.slack import alerting, judging, nudging, showing
from hitl.channels.slack.client import Slack
from hitl.channels.slack.pacing import NotYet
from hitl.engine import Engine
from hitl.jobs import Kind
from hitl.settings import Settings
from hitl.store.tables import JobRow

_HANDLERS = {
    Kind.CLICK: judging.judge,
    Kind.CARD: showing.show,
    Kind.REMINDER: nudging.remind,
    Kind.ESCALATION: nudging.escalate,
}


class SlackChannel:
    def __init__(self, engine: Engine, settings: Settings, slots: int) -> None:
        self._slack = Slack.open(engine, settings)
        self._database = engine.database
        self._alarm = Alarm()
        # However slow Slack is, half of the slots stay free for clicks and expiries.
        self._posting = threading.Semaphore(max(slots // 2, 1))
        self._last_admitted = time.monotonic()

    def __call__(self, job: JobRow) -> None:
        try:
            if job.kind == Kind.CLICK:
                self._do(job)
            else:
                with self._admitted():
                    self._do(job)
        except NotYet as wait:
            with self._database.transaction() as tx:
                jobs.release(tx, job, wait.delay, error=str(wait))
            # Left to the sweep, a wait of one second would last five.
            ring = partial(self._slack.ring, [(job.job_id, job.kind)])
            self._alarm.set(wait.delay.total_seconds(), ring)

    def _do(self, job: JobRow) -> None:
        if job.kind == Kind.ALERT:
            pass_on_alert(self._database, job, partial(alerting.tell, self._slack))
            return
        _HANDLERS[Kind(job.kind)](self._slack, job)
        with self._database.transaction() as tx:
            jobs.finish(tx, job)

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        if not self._posting.acquire(blocking=False):
            stuck_for = time.monotonic() - self._last_admitted
            raise NotYet("Slack is slow to answer.", timedelta(seconds=min(0.25 + stuck_for, 5)))
        self._last_admitted = time.monotonic()
        try:
            yield
        finally:
            self._posting.release()
