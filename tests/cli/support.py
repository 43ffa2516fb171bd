"""States that the inline harness would run straight through."""

from hitl import jobs
from hitl.runtime.registry import give_up_job
from hitl.store.tables import JobRow


def approve_without_running(system):
    """Returns the job that would run the call."""
    system.vote(system.ask())
    (job,) = system.rows(JobRow, JobRow.kind == jobs.Kind.RUN_CALL, JobRow.failed_at.is_(None))
    return job


def give_up_on(system, job, error):
    with system.engine.database.transaction() as tx:
        claimed = jobs.claim(tx, job.job_id, system.engine.lease)
    give_up_job(system.engine, claimed, error)
