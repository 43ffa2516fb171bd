"""Each process says that it is alive, and which policy it holds, for `hitl doctor`."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.alerts import raise_alert
from hitl.engine import Engine
from hitl.errors import DatabaseUnavailable
from hitl.jobs import Queue
from hitl.logs import log
from hitl.maintenance.policy_versions import LiveProcesses, ReportedVersions
from hitl.policy.lint import lint_policy
from hitl.policy.reloader import POLL_SECONDS
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store.tables import NOW, HeartbeatRow, LastSweepRow
from hitl.store.transaction import Tx
from hitl.text import escape_invisible

WEB, SWEEP = "web", "sweep"

# If another beat is noting its own sweep, that will do.
_UNLOCKED = sa.select(LastSweepRow.swept_at).with_for_update(skip_locked=True).correlate(None)
_NOTE_SWEEP = (
    sa.update(LastSweepRow).where(LastSweepRow.swept_at.in_(_UNLOCKED)).values(swept_at=NOW)
)


class Heartbeat:
    def __init__(self, engine: Engine, duty: str) -> None:
        """`duty` is a queue, `WEB` or `SWEEP`."""
        self._engine = engine
        self._identity = {"process": f"{socket.gethostname()}:{os.getpid()}", "duty": duty}
        self._reported: list[str] = []
        self._progress = ReportedVersions.at_start(engine.policies)
        self._reviewed = ""

    def beat(self) -> None:
        policies = self._engine.policies
        problems = self._problems()
        with self._engine.database.transaction() as tx:
            progress = self._progress.report(tx, policies, partial(self._live, tx))
            news = {
                "policy_digest": policies.digest,
                "policy_digests": progress.digests,
                "policy_problems": problems,
                "seen_at": NOW,
            }
            tx.execute(
                insert(HeartbeatRow)
                .values(**self._identity, **news)
                .on_conflict_do_update(index_elements=list(self._identity), set_=news)
            )
            if self._identity["duty"] == SWEEP:
                tx.execute(_NOTE_SWEEP)
            if problems and problems != self._reported:
                log.error("policy.refused", problems=problems)
                self._alert_of_refusal(tx, len(problems))
        self._progress = progress
        self._reported = problems
        if self._identity["duty"] == Queue.TOOLS and policies.digest != self._reviewed:
            self._reviewed = policies.digest
            self._warn_of_misfits()

    def _warn_of_misfits(self) -> None:
        """Logs the warnings of `hitl policy check`, for those who do not run it."""
        for tenant, policy in self._engine.policies.all().items():
            for warning in lint_policy(policy, self._engine.app).warnings:
                log.warning("policy.misfit", problem=warning, tenant=tenant)

    def beat_if_policy_changed(self) -> None:
        """Call this every second, so that an idle process also sees each version of the file."""
        if self._progress.is_behind(self._engine.policies) or self._problems() != self._reported:
            self.beat()

    def _problems(self) -> list[str]:
        return [escape_invisible(problem) for problem in self._engine.policies.problems()]

    def _live(self, tx: Tx) -> LiveProcesses:
        rows = list_alive(tx, self._engine.lease)
        own = self._identity["process"], self._identity["duty"]
        others = [each.policy_digests or {} for each in rows if (each.process, each.duty) != own]
        return LiveProcesses(others, includes_us=len(others) < len(rows))

    def _alert_of_refusal(self, tx: Tx, problems: int) -> None:
        incomplete = self._engine.policies.incomplete()
        for tenant, problem in incomplete.items():
            why = f"The last good one stays in force. {escape_invisible(problem)}"
            for told in sorted({tenant or DEFAULT_TENANT, DEFAULT_TENANT}):
                raise_alert(tx, told, "A policy file is cut off or missing", why)
        if problems > len(incomplete):
            # The problems themselves may quote another tenant's file.
            advice = "The last good one stays in force. `hitl policy check` says what is wrong."
            raise_alert(tx, DEFAULT_TENANT, "A changed policy cannot be loaded", advice)

    def stop(self) -> None:
        with suppress(DatabaseUnavailable), self._engine.database.transaction() as tx:
            tx.execute(sa.delete(HeartbeatRow).filter_by(**self._identity))

    @contextmanager
    def in_background(self) -> Iterator[None]:
        stopping = threading.Event()
        thread = threading.Thread(target=self._beat_until, args=[stopping], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
            self.stop()

    def _beat_until(self, stopping: threading.Event) -> None:
        interval, due = self._engine.lease.total_seconds() / 3, time.monotonic()
        while not stopping.is_set():
            try:
                if time.monotonic() >= due:
                    due = time.monotonic() + interval
                    self.beat()
                else:
                    self.beat_if_policy_changed()
            except DatabaseUnavailable:
                pass  # Whatever does the process's work reports that.
            except Exception:  # Were this thread to end, a live process would seem dead for good.
                log.exception("heartbeat.raised")
            stopping.wait(min(POLL_SECONDS, due - time.monotonic()))


def list_alive(tx: Tx, within: timedelta) -> list[HeartbeatRow]:
    recent = sa.select(HeartbeatRow).where(HeartbeatRow.seen_at > NOW - within)
    return tx.all(recent.order_by(HeartbeatRow.duty, HeartbeatRow.process))


def delete_stale(tx: Tx) -> None:
    tx.execute(sa.delete(HeartbeatRow).where(HeartbeatRow.seen_at < NOW - timedelta(days=1)))
