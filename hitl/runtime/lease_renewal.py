"""Renews the leases of the jobs that this process is working on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from hitl import jobs
from hitl.errors import DatabaseUnavailable
from hitl.logs import log
from hitl.store.database import Database
from hitl.store.tables import JobRow


class LeaseRenewer:
    """Keeps track of the jobs that a process holds, and renews their leases from one thread."""

    def __init__(self, database: Database, length: timedelta) -> None:
        self._database = database
        self._length = length
        self._held: dict[tuple[int, int], JobRow] = {}
        self._handed_back = threading.Event()

    @contextmanager
    def holding(self, job: JobRow) -> Iterator[None]:
        """Has the job's lease renewed until the block ends."""
        self._held[job.job_id, job.fence] = job
        try:
            yield
        finally:
            del self._held[job.job_id, job.fence]

    def keep_renewing(self) -> None:
        """Starts the thread that renews the leases."""
        threading.Thread(target=self._renew, name="leases", daemon=True).start()

    def hand_back(self) -> None:
        """Releases every held job to other workers. This process's later writes to them fail."""
        self._handed_back.set()
        with suppress(DatabaseUnavailable):  # The remaining leases will lapse.
            for job in list(self._held.values()):
                with suppress(jobs.LeaseLost), self._database.transaction() as tx:
                    jobs.release(tx, job, timedelta(0))

    def _renew(self) -> None:
        while not self._handed_back.wait(self._length.total_seconds() / 3):
            if held := list(self._held.values()):
                try:
                    with self._database.transaction() as tx:
                        jobs.renew(tx, held, self._length)
                except DatabaseUnavailable as error:
                    log.warning("database.unreachable", error=str(error))
                except Exception:  # If this thread ended, no lease would be renewed again.
                    log.exception("lease.not_renewed")
