"""A job that keeps failing ends where people can see it, and an operator can retry it."""

from typing import Any

import sqlalchemy as sa

from hitl import alerts, audit, jobs
from hitl.engine.admission import previews
from hitl.engine.core import Engine, by_review
from hitl.engine.execution import reconcile
from hitl.engine.outcomes import NoResult
from hitl.engine.workflows import lifecycle
from hitl.errors import NotFound, PolicyError
from hitl.identity.tokens import DEFAULT_TENANT
from hitl.jobs import Kind
from hitl.records import calls, workflows
from hitl.records.workflows import by_call
from hitl.schemas.enums import WorkflowStatus
from hitl.store.tables import ClickRow, DeliveryRow, JobRow, MailRow, SummaryRow, WorkflowRow
from hitl.store.transaction import Tx


def give_up(engine: Engine, job: JobRow, error: str) -> None:
    if job.kind in jobs.ADVANCING:
        with engine.lock(workflows.by_key(int(job.key))) as locked:
            if locked.workflow.status is not WorkflowStatus.RUNNING:
                jobs.finish(locked.tx, job)  # Left failed, it would block the workflow's next job.
                return
            jobs.mark_failed(locked.tx, job, error)
            locked.record(audit.Event.JOB_FAILED, kind=job.kind, job_id=job.job_id, error=error)
            lifecycle.fail(locked, f"Its {job.kind} job keeps failing", error)
    elif job.kind == Kind.PREVIEW:
        previews.finish_hook(engine, job, NoResult(error))
    elif not (job.kind == Kind.RECONCILE and _handed_to_reviewers(engine, job, error)):
        with engine.database.transaction() as tx:
            jobs.mark_failed(tx, job, error)
            workflow = _workflow_of(tx, job)  # Its error may quote that, and is purged with it.
            tenant = workflow.tenant if workflow else _tenant_of(tx, job)
            facts: dict[str, Any] = {"kind": job.kind, "job_id": job.job_id, "error": error}
            audit.record(tx, audit.Event.JOB_FAILED, audit.SYSTEM, workflow or tenant, **facts)
            if job.kind != Kind.ALERT:
                detail = f"{error}\nOnce that is mended, run `hitl jobs retry {job.job_id}`."
                detail = f"{workflow.workflow_id}: {detail}" if workflow else detail
                alerts.raise_alert(tx, tenant, f"A {job.kind} job keeps failing", detail)


def retry(engine: Engine, job_id: int, actor: audit.Actor) -> None:
    this_job = sa.and_(JobRow.job_id == job_id, JobRow.failed_at.is_not(None))
    with engine.database.transaction() as tx:
        job = tx.first(sa.select(JobRow).where(this_job))
        if job is None:
            raise NotFound(f"There is no failed job {job_id}. See `hitl jobs list`.")
        facts: dict[str, Any] = {"kind": job.kind, "job_id": job_id}
        if job.kind not in jobs.ADVANCING:
            audit.record(
                tx,
                audit.Event.JOB_RETRIED,
                actor,
                _workflow_of(tx, job) or _tenant_of(tx, job),
                **facts,
            )
            jobs.wake(tx, this_job)
            return
    with engine.lock(workflows.by_key(int(job.key))) as locked:
        locked.record(audit.Event.JOB_RETRIED, actor=actor, **facts)
        lifecycle.resume_failed(locked, actor)


def _handed_to_reviewers(engine: Engine, job: JobRow, error: str) -> bool:
    try:
        with engine.lock(by_call(job.key)) as locked:
            jobs.finish(locked.tx, job)
            call = calls.get(locked.tx, job.key)
            reconcile.give_up(locked, call, f"Its reconcile hook could not be asked. {error}")
    except PolicyError:  # Only the policy says who they are.
        return False
    return True


def _workflow_of(tx: Tx, job: JobRow) -> WorkflowRow | None:
    review_id: str | None = job.key
    match job.kind:
        case Kind.SPREAD_MASKS:
            return workflows.get(tx, int(job.key))
        case Kind.RECONCILE:
            return workflows.find(tx, by_call(job.key))
        case Kind.WEBHOOK:
            key = tx.value(sa.select(DeliveryRow.workflow_key).filter_by(delivery_id=job.key))
            return workflows.get(tx, key) if key else None
        case Kind.MAIL:
            review_id = tx.value(sa.select(MailRow.review_id).filter_by(mail_id=job.key))
        case Kind.PLAN_MAIL:
            review_id = job.key.partition(":")[0]
        case Kind.CLICK:
            review_id = tx.value(sa.select(ClickRow.review_id).filter_by(click_id=job.key))
    return workflows.find(tx, by_review(review_id)) if review_id else None


def _tenant_of(tx: Tx, job: JobRow) -> str:
    """For a job that belongs to no workflow."""
    if job.kind == Kind.ALERT:
        return alerts.get(tx, job.key).tenant
    if job.kind == Kind.MAIL:
        return tx.one(sa.select(MailRow).filter_by(mail_id=job.key)).tenant
    if job.kind == Kind.SUMMARY:
        return tx.one(sa.select(SummaryRow).filter_by(summary_id=job.key)).tenant
    if job.kind == Kind.WEBHOOK:
        return tx.one(sa.select(DeliveryRow).filter_by(delivery_id=job.key)).tenant
    return job.tenant or DEFAULT_TENANT
