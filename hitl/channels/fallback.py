"""Finishes notification jobs when Slack is not set up. Alerts are written to the log."""

from collections.abc import Callable

from hitl import alerts, jobs
from hitl.channels import summaries
from hitl.errors import ConfigError
from hitl.logs import log
from hitl.store.database import Database
from hitl.store.tables import AlertRow, JobRow


def finish_without_posting(database: Database, job: JobRow) -> None:
    """Finishes a job without posting in Slack. Raises for a weekly summary that was not mailed."""
    if job.kind == jobs.Kind.ALERT:
        deliver_alert(database, job)
        return
    with database.transaction() as tx:
        if job.kind != summaries.JOB_KIND:
            jobs.finish(tx, job)
        elif summaries.get(tx, job).mailed:
            summaries.finish(tx, job)
        else:
            raise ConfigError(
                "The weekly summary has nowhere to go. Set SLACK_BOT_TOKEN where the workers "
                "run, or give its group `email = true`."
            )


def deliver_alert(
    database: Database, job: JobRow, post: Callable[[AlertRow], None] | None = None
) -> None:
    """Passes a job's alert to `post`, if given, then finishes the job and logs the alert."""
    with database.transaction() as tx:
        alert = alerts.get(tx, job.key)
    if post:
        post(alert)
    with database.transaction() as tx:
        alerts.mark_sent(tx, job, alert)
    log.warning(alert.title, detail=alert.detail, times=alert.untold, tenant=alert.tenant)
