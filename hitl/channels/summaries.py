"""Reads and updates a weekly summary's row, for the channels that send it."""

from urllib.parse import urlencode

import sqlalchemy as sa

from hitl import jobs
from hitl.logs import log
from hitl.policy import Group, Policies
from hitl.schemas.enums import ApprovalStatus
from hitl.settings import Settings
from hitl.store.tables import ApprovalRow, CallRow, JobRow, SummaryRow, WorkflowRow
from hitl.store.transaction import Tx

JOB_KIND = "summary"
"""The job's key is a summary's id."""
TITLE = "Weekly summary"


def get(tx: Tx, job: JobRow) -> SummaryRow:
    return tx.one(sa.select(SummaryRow).filter_by(summary_id=job.key))


def recipient_group(policies: Policies, summary: SummaryRow) -> Group | None:
    return policies.for_tenant(summary.tenant).groups.get(summary.audience)


def report_url(settings: Settings, tenant: str) -> str | None:
    url = settings.hitl_public_url
    return url and f"{url}/reports?{urlencode({'tenant': tenant})}"


def quoted_workflow_ids(tx: Tx, summary: SummaryRow) -> list[str]:
    """Returns the ids of the workflows whose rejection reasons a summary may quote."""
    made = CallRow.created_at >= summary.since, CallRow.created_at < summary.until
    rejected = (
        sa.select(CallRow.workflow_id)
        .join(ApprovalRow, ApprovalRow.call_id == CallRow.call_id)
        .where(CallRow.tenant == summary.tenant, *made)
        .where(ApprovalRow.status == ApprovalStatus.REJECTED)
        .join(WorkflowRow, WorkflowRow.key == CallRow.workflow_key)
        .where(WorkflowRow.purged_at.is_(None))
    )
    return list(tx.execute(rejected.distinct()).scalars())


def mark(tx: Tx, job: JobRow, **flags: bool) -> None:
    """Sets flags, such as `mailed`, on a job's summary. Raises `LeaseLost` if the lease is gone."""
    jobs.check(tx, job)
    tx.execute(sa.update(SummaryRow).filter_by(summary_id=job.key).values(flags))


def finish(tx: Tx, job: JobRow) -> None:
    """Finishes a summary's job and deletes the summary."""
    jobs.finish(tx, job)
    done = tx.one(sa.delete(SummaryRow).filter_by(summary_id=job.key).returning(SummaryRow))
    log.info("summary.finished", tenant=done.tenant, until=done.until.isoformat())
