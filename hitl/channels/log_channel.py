"""With no Slack, people decide in the inbox, by mail, CLI and API, and alerts go to the log."""

from collections.abc import Callable
from dataclasses import dataclass

from hitl import alerts, jobs
from hitl.channels import summaries
from hitl.engine import Engine
from hitl.errors import ConfigError
from hitl.logs import log
from hitl.store.database import Database
from hitl.store.tables import AlertRow, JobRow


@dataclass(frozen=True)
class LogChannel:
    engine: Engine

    def __call__(self, job: JobRow) -> None:
        if job.kind == jobs.Kind.CLICK:
            raise ConfigError("A Slack click arrived, but this worker has no SLACK_BOT_TOKEN.")
        if job.kind == jobs.Kind.ALERT:
            deliver_alert(self.engine.database, job)
            return
        with self.engine.database.transaction() as tx:
            if job.kind != jobs.Kind.SUMMARY:
                jobs.finish(tx, job)
            elif summaries.get(tx, job).mailed:
                summaries.finish(tx, job)
            else:
                raise ConfigError(
                    "The weekly summary has nowhere to go. Set SLACK_BOT_TOKEN where the workers "
                    "run, or give its group `email = true`."
                )


def deliver_alert(
    database: Database, job: JobRow, tell: Callable[[AlertRow], None] | None = None
) -> None:
    """Logs the alert, after `tell` has had it, and finishes its job."""
    with database.transaction() as tx:
        alert = alerts.get(tx, job.key)
    if tell:
        tell(alert)
    with database.transaction() as tx:
        alerts.mark_sent(tx, job, alert)
    log.warning(alert.title, detail=alert.detail, times=alert.untold, tenant=alert.tenant)
