"""Trouble that the default group should hear of, collapsed by cause."""

from collections.abc import Collection
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl import jobs
from hitl.store.ids import new_id
from hitl.store.tables import NOW, AlertRow, JobRow
from hitl.store.transaction import Tx
from hitl.text import digest_of, truncate

QUIET_PERIOD = timedelta(minutes=15)


def raise_alert(tx: Tx, tenant: str, title: str, detail: str) -> None:
    """Alerts with one title are told at most once in the quiet period, with their count.

    A detail that may quote a workflow must start with its id and a colon, or no purge finds it.
    """
    detail = truncate(detail, 1500)
    alert = tx.one(
        insert(AlertRow)
        .values(
            alert_id=digest_of([tenant, title]), tenant=tenant, title=title, detail=detail, untold=1
        )
        .on_conflict_do_update(
            index_elements=["alert_id"], set_={"untold": AlertRow.untold + 1, "detail": detail}
        )
        .returning(AlertRow)
    )
    # Its last job may have given up while Slack was down. That must not silence it for ever.
    its_job = JobRow.kind == jobs.Kind.ALERT, JobRow.key == alert.alert_id
    jobs.wake(tx, *its_job, JobRow.failed_at.is_not(None))
    _schedule(tx, alert)


def notify(
    tx: Tx,
    tenant: str,
    title: str,
    detail: str,
    *,
    slack_channel: str | None,
    recipients: Collection[str],
) -> None:
    """Tells exactly this channel and these people, at once. It is never merged with another."""
    audience = {"slack_channel": slack_channel, "recipients": sorted(recipients)}
    news = {"tenant": tenant, "title": title, "detail": detail, "audience": audience}
    added = insert(AlertRow).values(alert_id=new_id("alert"), untold=1, **news)
    _schedule(tx, tx.one(added.returning(AlertRow)))


def get(tx: Tx, alert_id: str) -> AlertRow:
    return tx.one(sa.select(AlertRow).where(AlertRow.alert_id == alert_id))


def mark_sent(tx: Tx, job: JobRow, told: AlertRow) -> None:
    """Finishes the alert's job. What was raised meanwhile waits out the quiet period."""
    alert = tx.one(
        sa.update(AlertRow)
        .where(AlertRow.alert_id == told.alert_id)
        .values(untold=AlertRow.untold - told.untold, told_at=NOW)
        .returning(AlertRow)
    )
    jobs.finish(tx, job)
    if alert.untold:
        _schedule(tx, alert)


def _schedule(tx: Tx, alert: AlertRow) -> None:
    due_at = alert.told_at and alert.told_at + QUIET_PERIOD
    jobs.ensure(tx, jobs.Kind.ALERT, alert.alert_id, due_at=due_at)
