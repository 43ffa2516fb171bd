"""Erases the text of purged workflows from alerts, summaries and each channel's messages."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from hitl import jobs
from hitl.audit import PURGED
from hitl.engine.core import Channels, shown_reviews_of
from hitl.store.tables import AlertRow, SummaryRow, WorkflowRow
from hitl.store.transaction import Tx

REASONS_SECTION = "Top rejection reasons"
"""The part of a weekly summary that quotes reviewers."""


def erase_notifications(tx: Tx, channels: Channels, workflows: Sequence[WorkflowRow]) -> None:
    """Erases messages that quote these workflows, and enqueues a redraw of their cards.

    Call it after their calls and reviews have been erased, since cards are drawn from those.
    """
    for channel in channels:
        channel.erase_workflows(tx, workflows)
    _erase_alerts(tx, {(row.tenant, row.workflow_id) for row in workflows})
    _erase_summaries(tx, {row.tenant for row in workflows if row.has_rejections})
    for tenant in sorted({row.tenant for row in workflows}):
        keys = [row.key for row in workflows if row.tenant == tenant]
        for review_id in tx.execute(shown_reviews_of(channels, keys)).scalars().all():
            jobs.enqueue(tx, jobs.Kind.CARD, review_id, tenant=tenant)


def workflow_in(detail: str) -> str:
    """Returns the workflow id at the start of an alert's detail."""
    return detail.partition(": ")[0]


def alert_without_quotes(detail: str) -> str:
    """Returns an alert's detail with everything but the workflow's id erased."""
    return f"{workflow_in(detail)}: {PURGED}"


def summary_without_reasons(wording: dict[str, Any]) -> dict[str, Any]:
    """Returns a summary's text with every rejection reason erased, whoever wrote it."""
    sections = wording["sections"].items()
    kept = {title: [PURGED] if title == REASONS_SECTION else lines for title, lines in sections}
    return wording | {"sections": kept}


def _erase_alerts(tx: Tx, purged: set[tuple[str, str]]) -> None:
    for alert in tx.all(sa.select(AlertRow)):
        if (alert.tenant, workflow_in(alert.detail)) in purged:
            unchanged = sa.update(AlertRow).filter_by(alert_id=alert.alert_id, detail=alert.detail)
            tx.execute(unchanged.values(detail=alert_without_quotes(alert.detail)))


def _erase_summaries(tx: Tx, tenants: set[str]) -> None:
    for summary in tx.all(sa.select(SummaryRow).where(SummaryRow.tenant.in_(tenants))):
        if summary.wording:
            this = sa.update(SummaryRow).filter_by(summary_id=summary.summary_id)
            tx.execute(this.values(wording=summary_without_reasons(summary.wording)))
