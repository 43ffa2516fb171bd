"""Erases what is on its way to people or webhooks, and has what Slack shows rewritten."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from hitl import jobs
from hitl.audit import PURGED
from hitl.records import reviews
from hitl.store.tables import (
    AlertRow,
    DeliveryRow,
    JobRow,
    MailRow,
    SummaryRow,
    WorkflowRow,
)
from hitl.store.tables.channels import SlackNoticeRow
from hitl.store.transaction import Tx

REASONS_SECTION = "Top rejection reasons"
"""The part of a weekly summary that quotes reviewers."""


def erase_notifications(tx: Tx, rows: Sequence[WorkflowRow]) -> None:
    """Call it once their calls and reviews are blank, since cards are drawn from those."""
    _deliveries(tx, [each.key for each in rows])
    _alerts(tx, {(each.tenant, each.workflow_id) for each in rows})
    _summaries(tx, {each.tenant for each in rows if each.has_rejections})
    for tenant in sorted({each.tenant for each in rows}):
        _slack(tx, tenant, [each for each in rows if each.tenant == tenant])


def _deliveries(tx: Tx, keys: list[int]) -> None:
    theirs = DeliveryRow.workflow_key.in_(keys)
    ids = sa.select(DeliveryRow.delivery_id).where(theirs)
    tx.execute(sa.delete(JobRow).where(JobRow.kind == jobs.Kind.WEBHOOK, JobRow.key.in_(ids)))
    tx.execute(sa.delete(DeliveryRow).where(theirs))


def _alerts(tx: Tx, purged: set[tuple[str, str]]) -> None:
    for alert in tx.all(sa.select(AlertRow)):
        if (alert.tenant, workflow_in(alert.detail)) in purged:
            unchanged = sa.update(AlertRow).filter_by(alert_id=alert.alert_id, detail=alert.detail)
            tx.execute(unchanged.values(detail=alert_without_quotes(alert.detail)))
    for mail in tx.all(sa.select(MailRow).filter_by(review_id=None, purpose="alert")):
        if (mail.tenant, workflow_in(mail.details["detail"])) in purged:
            details = mail.details | {"detail": alert_without_quotes(mail.details["detail"])}
            tx.execute(sa.update(MailRow).filter_by(mail_id=mail.mail_id).values(details=details))


def workflow_in(detail: str) -> str:
    """An alert that may quote a workflow starts its detail with that workflow's id and a colon."""
    return detail.partition(": ")[0]


def alert_without_quotes(detail: str) -> str:
    return f"{workflow_in(detail)}: {PURGED}"


def _summaries(tx: Tx, tenants: set[str]) -> None:
    """A summary does not say whose rejection reasons it quotes, so all of them go."""
    mails = sa.select(MailRow).filter_by(review_id=None, purpose="summary")
    for mail in tx.all(mails.where(MailRow.tenant.in_(tenants))):
        this = sa.update(MailRow).filter_by(mail_id=mail.mail_id)
        tx.execute(this.values(details=summary_without_reasons(mail.details)))
    for summary in tx.all(sa.select(SummaryRow).where(SummaryRow.tenant.in_(tenants))):
        if summary.wording:
            this = sa.update(SummaryRow).filter_by(summary_id=summary.summary_id)
            tx.execute(this.values(wording=summary_without_reasons(summary.wording)))


def summary_without_reasons(wording: dict[str, Any]) -> dict[str, Any]:
    sections = wording["sections"].items()
    kept = {title: [PURGED] if title == REASONS_SECTION else lines for title, lines in sections}
    return wording | {"sections": kept}


def _slack(tx: Tx, tenant: str, rows: list[WorkflowRow]) -> None:
    for review_id in (
        tx.execute(reviews.posted_review_ids([each.key for each in rows])).scalars().all()
    ):
        jobs.enqueue(tx, jobs.Kind.CARD, review_id, tenant=tenant)
    ids = sa.literal([each.workflow_id for each in rows], ARRAY(sa.Text))
    quoting = sa.select(SlackNoticeRow.seq).filter_by(tenant=tenant)
    for seq in tx.execute(quoting.where(SlackNoticeRow.workflow_ids.op("&&")(ids))).scalars().all():
        jobs.enqueue(tx, jobs.Kind.ERASE_NOTICE, str(seq), tenant=tenant)
