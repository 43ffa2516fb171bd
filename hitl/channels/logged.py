"""With no Slack, people decide by CLI and API, and alerts go to the log."""

from dataclasses import dataclass

from hitl import alerts, jobs
from hitl.engine import Engine
from hitl.errors import ConfigError
from hitl.store.tables import JobRow
from hitl.telemetry import log


@dataclass(frozen=True)
class LogChannel:
    engine: Engine

    def __call__(self, job: JobRow) -> None:
        if job.kind == jobs.Kind.CLICK:
            raise ConfigError("A Slack click arrived, but this worker has no SLACK_BOT_TOKEN.")
        with self.engine.database.transaction() as tx:
            if job.kind != jobs.Kind.ALERT:
                jobs.finish(tx, job)
                return
            alert = alerts.get(tx, job.key)
            alerts.mark_told(tx, job, alert)
        log.warning(alert.title, detail=alert.detail, times=alert.untold, tenant=alert.tenant)
