"""Does one job. A task may arrive twice, late or never, so the job's row decides."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import timedelta

import sqlalchemy as sa
from structlog.contextvars import bind_contextvars, clear_contextvars

from hitl import jobs, tracing
from hitl.app import ToolPart
from hitl.audit.copies import CopyStorage
from hitl.channels import Channel
from hitl.engine import Engine, failed_jobs
from hitl.engine.admission import previews
from hitl.engine.execution import reconcile
from hitl.engine.execution.finish import finish, report_forgotten
from hitl.engine.execution.start import PreviewCheck, start_after_preview, start_next_call
from hitl.engine.outcomes import Outcome, Returned, Run
from hitl.engine.reviews import timers
from hitl.engine.workflows.share_secrets import share_secrets
from hitl.errors import DatabaseUnavailable, HitlError, NotFound
from hitl.jobs import Kind
from hitl.logs import log
from hitl.loop import BatchesClient, ModelClient, ask_model, batches
from hitl.maintenance import copy_audit, rotations
from hitl.reports import rate_alarm, weekly_summary
from hitl.runtime.lease_renewal import LeaseRenewer
from hitl.runtime.tool_runner import Runner
from hitl.store.tables import JobRow
from hitl.text import truncate

# An error that is not known to be an outage may still pass, as when a provider revokes writes.
_RETRY_REFUSED_RESULT_SECONDS = 300
_WARN_EVERY_SECONDS = 60
_TRY_EVERY_SECONDS = 0.5
# Timers fall due in thousands, and a click would share the interpreter with each that was running.
_timers_turn = threading.Lock()
_TIMERS_PATIENCE_SECONDS = 0.25


@dataclass(frozen=True)
class Worker:
    """A process need only bring the parts that its queue uses."""

    engine: Engine
    leases: LeaseRenewer
    model: ModelClient | None = None
    batches: BatchesClient | None = None
    """Without it, a batch agent's turns go to `model` like any other's."""
    runner: Runner | None = None
    channel: Channel | None = None
    audit_copy: CopyStorage | None = None
    is_stopping: Callable[[], bool] = lambda: False
    note_progress: Callable[[float], None] = lambda extra_seconds: None
    """Says that the job has not stalled, and how much longer than usual its next step may take."""

    def run(self, job_id: int, kind: Kind, *, patience: float = 0) -> None:
        """`patience` is how many seconds to go on trying for, if the database is out of reach."""
        give_up_at = time.monotonic() + patience
        with _working_on(job_id, kind), _in_turn() if kind is Kind.TIMER else nullcontext():
            while True:
                try:
                    return self._run(job_id, kind)
                except DatabaseUnavailable:
                    if time.monotonic() >= give_up_at or self.is_stopping():
                        raise
                time.sleep(_TRY_EVERY_SECONDS)

    def count_crash(self, job_id: int, kind: Kind) -> None:
        """For a process that died before its claim was committed, and so left no lease to lapse."""
        with _working_on(job_id, kind):
            if job := self._claim(job_id, kind):
                self._count_failure(job, HitlError("Its worker died."))

    def _run(self, job_id: int, kind: Kind) -> None:
        if kind is Kind.RUN_CALL:
            self._run_call(job_id)
        elif job := self._claim(job_id, kind):
            with self.leases.holding(job):
                self._attempt(job)

    def _claim(self, job_id: int, kind: Kind) -> JobRow | None:
        with self.engine.database.transaction() as tx:
            return jobs.claim(tx, job_id, self.engine.lease, kind)

    def _attempt(self, job: JobRow) -> None:
        if job.failures >= jobs.MAX_FAILURES:
            failed_jobs.give_up(self.engine, job, job.error or "")
            return
        try:
            self._handle(job)
        except jobs.LeaseLost:
            raise
        except Exception as error:
            self._try_later(job, error)

    def _handle(self, job: JobRow) -> None:
        match Kind(job.kind):
            case Kind.ASK_MODEL:
                assert self.model
                ask_model(self.engine, self.model, job, can_batch=self.batches is not None)
            case Kind.SUBMIT_BATCH:
                assert self.batches
                batches.submit(self.engine, self.batches, job)
            case Kind.POLL_BATCH:
                assert self.batches
                batches.poll(self.engine, self.batches, job)
            case Kind.RECONCILE:
                if run := reconcile.start_hook(self.engine, job):
                    reconcile.finish_hook(self.engine, job, self._execute(run))
            case Kind.PREVIEW:
                if run := previews.start_hook(self.engine, job):
                    previews.finish_hook(self.engine, job, self._execute(run))
            case Kind.TIMER:
                timers.fire(self.engine, job)
            case Kind.SPREAD_MASKS:
                share_secrets(self.engine, job)
            case Kind.ROTATION:
                rotations.refresh(self.engine, job)
            case Kind.COPY_SEALS:
                copy_audit.copy_seals(self.engine.database, self.audit_copy, job)
            case Kind.FIRING:
                rate_alarm.check(self.engine, job)
            case Kind.SUMMARY:
                assert self.channel
                weekly_summary.write_summary(self.engine, job)
                self.channel(job)
            case _:
                assert self.channel
                self.channel(job)

    def _run_call(self, job_id: int) -> None:
        try:
            run = start_next_call(self.engine, job_id)
        except Exception as error:
            # If `STARTED` was committed after all, so was the claim, and this one finds nothing.
            if job := self._claim(job_id, Kind.RUN_CALL):
                self._try_later(job, error)
            else:
                log.warning("call.not_launched", error=_describe(error))
            return
        while isinstance(run, PreviewCheck):
            run = self._check(run, self._execute(run.run))
        if run:
            self._report(run, self._execute(run))

    def _execute(self, run: Run) -> Outcome:
        assert self.runner
        self.note_progress(run.timeout)
        verb = "execute_tool" if run.part is ToolPart.TOOL else run.part.name.lower()
        about = {"gen_ai.tool.name": run.tool, "hitl.call_id": run.context.call_id}
        with tracing.child_span(
            f"{verb} {run.tool}", {**about, "hitl.attempt": run.attempt}
        ) as step:
            outcome = self.runner(replace(run, traceparent=step.traceparent))
            step.error = None if isinstance(outcome, Returned) else type(outcome).__name__
            return outcome

    def _check(self, check: PreviewCheck, outcome: Outcome) -> Run | PreviewCheck | None:
        try:
            if self.is_stopping():  # The grace period allows for one run, and the hook has had it.
                with self.engine.database.transaction() as tx:
                    jobs.release(tx, check.job, timedelta(0))
                return None
            return start_after_preview(self.engine, check, outcome)
        except jobs.LeaseLost:
            raise
        except Exception as error:
            # If `STARTED` was committed after all, the next claim leaves it to its deadline.
            self._try_later(check.job, error)
            return None

    def _report(self, run: Run, outcome: Outcome) -> None:
        """The result exists only in this process, so it is held for as long as an outage lasts."""
        about = {"call_id": run.context.call_id, "outcome": type(outcome).__name__}
        refused_since = warn_at = time.monotonic()
        while True:
            self.note_progress(0)
            try:
                with suppress(NotFound):
                    return finish(self.engine, run.context.call_id, run.attempt, outcome)
                return report_forgotten(self.engine, run)
            except DatabaseUnavailable as error:
                refused_since = time.monotonic()
                if refused_since >= warn_at:
                    log.warning("call.result_held", **about, error=str(error))
                    warn_at = refused_since + _WARN_EVERY_SECONDS
            except Exception as error:
                is_patient = time.monotonic() - refused_since < _RETRY_REFUSED_RESULT_SECONDS
                if not (is_patient and isinstance(error, sa.exc.DBAPIError)):
                    log.error("call.result_lost", **about)
                    raise
            time.sleep(_TRY_EVERY_SECONDS)

    def _try_later(self, job: JobRow, error: Exception) -> None:
        if isinstance(error, jobs.RetryLater):
            self._postpone(job, error)
        elif isinstance(error, DatabaseUnavailable):  # That is no fault of the job's.
            self._postpone(job, jobs.RetryLater(str(error)))
        else:
            self._count_failure(job, error)

    def _postpone(self, job: JobRow, why: jobs.RetryLater) -> None:
        log.warning("job.postponed", reason=str(why))
        if job.delays >= jobs.MAX_DELAYS:
            failed_jobs.give_up(self.engine, job, str(why))
            return
        with self.engine.database.transaction() as tx:
            jobs.postpone(tx, job, why)

    def _count_failure(self, job: JobRow, error: Exception) -> None:
        described = _describe(error)
        log.error(
            "job.raised", error=described, exc_info=not isinstance(error, HitlError) and error
        )
        if job.failures + 1 >= jobs.MAX_FAILURES:
            failed_jobs.give_up(self.engine, job, described)
            return
        with self.engine.database.transaction() as tx:
            jobs.record_failure(tx, job, described)


@contextmanager
def _working_on(job_id: int, kind: Kind) -> Iterator[None]:
    clear_contextvars()
    bind_contextvars(job=kind.value, job_id=job_id)
    try:
        with tracing.root_span(f"job {kind}"):
            yield
    except jobs.LeaseLost:
        log.info("job.withdrawn")
    except DatabaseUnavailable as error:
        log.warning("job.interrupted", error=str(error), remedy="The sweep will republish it.")
    finally:
        clear_contextvars()


@contextmanager
def _in_turn() -> Iterator[None]:
    """One that is stuck, as on a workflow's lock, is not waited for."""
    is_ours = _timers_turn.acquire(timeout=_TIMERS_PATIENCE_SECONDS)
    try:
        yield
    finally:
        if is_ours:
            _timers_turn.release()


def _describe(error: Exception) -> str:
    return truncate(str(error) if isinstance(error, HitlError) else repr(error), 1000)
