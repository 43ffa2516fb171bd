"""A job that keeps failing ends where people can see it, and an operator can retry it."""

from typing import Any

import sqlalchemy as sa

from hitl import alerts, audit, jobs
from hitl.approvals import reviews
from hitl.calls import records as calls
from hitl.engine import lifecycle, preview, reconcile
from hitl.engine.core import Engine, of_call
from hitl.engine.outcomes import NoResult
from hitl.errors import NotFound, PolicyError
from hitl.identity.tokens import DEFAULT_TENANT
from hitl.jobs import Kind
from hitl.schemas.enums import WorkflowStatus
from hitl.store.tables import ClickRow, DeliveryRow, JobRow, MailRow, SummaryRow
from hitl.store.tx import Tx
from hitl.workflows import records as workflows


def give_up(engine: Engine, job: JobRow, error: str) -> None:
    if job.kind in jobs.ADVANCING:
        with engine.lock(workflows.keyed(int(job.key))) as locked:
            if locked.workflow.status is not WorkflowStatus.RUNNING:
                jobs.finish(locked.tx, job)  # Left failed, it would block the workflow's next job.
                return
            jobs.mark_failed(locked.tx, job, error)
            locked.record(audit.Event.JOB_FAILED, kind=job.kind, job_id=job.job_id, error=error)
            lifecycle.fail(locked, f"Its {job.kind} job keeps failing", error)
    elif job.kind == Kind.PREVIEW:
        preview.conclude(engine, job, NoResult(error))
    elif not (job.kind == Kind.RECONCILE and _handed_to_reviewers(engine, job, error)):
        with engine.database.transaction() as tx:
            jobs.mark_failed(tx, job, error)
            tenant = _tenant_of(tx, job)
            facts: dict[str, Any] = {"kind": job.kind, "job_id": job.job_id, "error": error}
            audit.record(tx, audit.Event.JOB_FAILED, audit.SYSTEM, tenant, **facts)
            if job.kind != Kind.ALERT:
                detail = f"{error}\nOnce that is mended, run `hitl jobs retry {job.job_id}`."
                alerts.raise_alert(tx, tenant, f"A {job.kind} job keeps failing", detail)


def retry(engine: Engine, job_id: int, actor: audit.Actor) -> None:
    this_job = sa.and_(JobRow.job_id == job_id, JobRow.failed_at.is_not(None))
    with engine.database.transaction() as tx:
        job = tx.first(sa.select(JobRow).where(this_job))
        if job is None:
            raise NotFound(f"There is no failed job {job_id}. See `hitl jobs list`.")
        facts: dict[str, Any] = {"kind": job.kind, "job_id": job_id}
        if job.kind not in jobs.ADVANCING:
            audit.record(tx, audit.Event.JOB_RETRIED, actor, _tenant_of(tx, job), **facts)
            jobs.wake(tx, this_job)
            return
    with engine.lock(workflows.keyed(int(job.key))) as locked:
        locked.record(audit.Event.JOB_RETRIED, actor=actor, **facts)
        lifecycle.revive(locked, actor)


def _handed_to_reviewers(engine: Engine, job: JobRow, error: str) -> bool:
    try:
        with engine.lock(of_call(job.key)) as locked:
            jobs.finish(locked.tx, job)
            call = calls.get(locked.tx, job.key)
            reconcile.give_up(locked, call, f"Its reconcile hook could not be asked. {error}")
    except PolicyError:  # Only the policy says who they are.
        return False
    return True


def _tenant_of(tx: Tx, job: JobRow) -> str:
    if job.kind == Kind.RECONCILE:
        return calls.get(tx, job.key).tenant
    if job.kind == Kind.ALERT:
        return alerts.get(tx, job.key).tenant
    if job.kind == Kind.MAIL:
        return tx.one(sa.select(MailRow).filter_by(mail_id=job.key)).tenant
    if job.kind == Kind.SUMMARY:
        return tx.one(sa.select(SummaryRow).filter_by(summary_id=job.key)).tenant
    if job.kind == Kind.WEBHOOK:
        return tx.one(sa.select(DeliveryRow).filter_by(delivery_id=job.key)).tenant
    clicked = tx.value(sa.select(ClickRow.review_id).where(ClickRow.click_id == job.key))
    table = reviews.table_of(clicked or job.key)
    tenant = tx.value(sa.select(table.tenant).where(table.review_id == (clicked or job.key)))
    return tenant or DEFAULT_TENANT
