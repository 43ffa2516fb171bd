"""Enqueues jobs that rewrite the Slack alerts and summaries that quote a purged workflow."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from hitl import jobs
from hitl.store.tables import SlackNoticeRow, WorkflowRow
from hitl.store.transaction import Tx

ERASE_NOTICE_JOB = "erase_notice"
"""The kind of job that rewrites one message. Its key is the `seq` of a `SlackNoticeRow`."""


def enqueue_notice_erasures(tx: Tx, workflows: Sequence[WorkflowRow]) -> None:
    """Enqueues a job for each posted alert or summary that quotes one of these workflows."""
    for tenant in sorted({row.tenant for row in workflows}):
        ids = [row.workflow_id for row in workflows if row.tenant == tenant]
        quotes_one = SlackNoticeRow.workflow_ids.op("&&")(sa.literal(ids, ARRAY(sa.Text)))
        notices = sa.select(SlackNoticeRow.seq).filter_by(tenant=tenant).where(quotes_one)
        for seq in tx.execute(notices).scalars().all():
            jobs.enqueue(tx, ERASE_NOTICE_JOB, str(seq), tenant=tenant)
