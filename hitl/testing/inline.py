"""Runs jobs in the caller's thread, with no Redis."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from hitl.jobs import Kind
from hitl.runtime.worker import Worker
from hitl.store.tables import JobRow
from hitl.testing.clock import Clock
from hitl.upkeep import rotations

# A test should not have to know that a retry waits a second or two.
_SHORT_WAIT = timedelta(seconds=5)
_MOST_JOBS = 100_000


class InlineJobs:
    def __init__(self, worker: Worker, clock: Clock) -> None:
        self._worker = worker
        self._clock = clock

    def run_until(self, end: datetime) -> None:
        """Stops the clock at each job that falls due on the way."""
        self._run(end, timedelta(0))
        if end > self._clock.now():
            self._clock.move_to(end)
        self.run_due()

    def run_due(self) -> None:
        self._run(None, _SHORT_WAIT)

    def _run(self, end: datetime | None, patience: timedelta) -> None:
        engine = self._worker.engine
        with engine.database.transaction() as tx:
            rotations.schedule(tx, engine.policies)
        free_at = sa.func.greatest(JobRow.due_at, JobRow.leased_until)
        for _ in range(_MOST_JOBS):
            with engine.database.transaction() as tx:
                horizon = max(end or tx.now, tx.now)
                reached = (free_at <= horizon) | (
                    (JobRow.kind == Kind.RUN_CALL) & (free_at <= horizon + patience)
                )
                job = tx.first(
                    sa.select(JobRow)
                    .where(JobRow.failed_at.is_(None), reached)
                    .order_by(free_at, JobRow.job_id)
                    .limit(1)
                )
            if job is None:
                return
            if (due_at := max(job.due_at, job.leased_until or job.due_at)) > tx.now:
                self._clock.move_to(due_at)
            self._worker.run(job.job_id, Kind(job.kind))
        raise AssertionError(f"The engine was still busy after {_MOST_JOBS:,} jobs.")
