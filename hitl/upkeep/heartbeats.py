"""Each process says that it is alive, and which policy it holds, for `hitl doctor`."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.alerts import raise_alert
from hitl.engine import Engine
from hitl.errors import DatabaseUnavailable
from hitl.identity.tokens import DEFAULT_TENANT
from hitl.jobs import Queue
from hitl.policy.review import facts_of, review
from hitl.store.tables import NOW, HeartbeatRow, LastSweepRow
from hitl.store.tx import Tx
from hitl.telemetry import log
from hitl.text import visible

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
        self._reviewed = ""

    def beat(self) -> None:
        policies = self._engine.policies
        problems = [visible(problem) for problem in policies.problems()]
        news = {"policy_digest": policies.digest, "policy_problems": problems, "seen_at": NOW}
        with self._engine.database.transaction() as tx:
            tx.execute(
                insert(HeartbeatRow)
                .values(**self._identity, **news)
                .on_conflict_do_update(index_elements=list(self._identity), set_=news)
            )
            if self._identity["duty"] == SWEEP:
                tx.execute(_NOTE_SWEEP)
            if problems and problems != self._reported:
                log.error("policy.refused", problems=problems)
                # The problems themselves may quote another tenant's file.
                advice = "The last good one stays in force. `hitl policy check` says what is wrong."
                raise_alert(tx, DEFAULT_TENANT, "A changed policy cannot be loaded", advice)
        self._reported = problems
        if self._identity["duty"] == Queue.TOOLS and policies.digest != self._reviewed:
            self._reviewed = policies.digest
            self._warn_of_misfits()

    def _warn_of_misfits(self) -> None:
        """A rule with a misspelt tool loads, since it may be for another app, but stops nothing."""
        tools = facts_of(self._engine.app)
        for tenant, policy in self._engine.policies.all().items():
            for warning in review(policy, tools).warnings:
                log.warning("policy.misfit", problem=warning, tenant=tenant)

    def stop(self) -> None:
        with suppress(DatabaseUnavailable), self._engine.database.transaction() as tx:
            tx.execute(sa.delete(HeartbeatRow).filter_by(**self._identity))

    @contextmanager
    def beating(self) -> Iterator[None]:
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
        while not stopping.is_set():
            try:
                self.beat()
            except DatabaseUnavailable:
                pass  # Whatever does the process's work reports that.
            except Exception:  # Were this thread to end, a live process would seem dead for good.
                log.exception("heartbeat.raised")
            stopping.wait(self._engine.lease.total_seconds() / 3)


def alive(tx: Tx, within: timedelta) -> list[HeartbeatRow]:
    recent = sa.select(HeartbeatRow).where(HeartbeatRow.seen_at > NOW - within)
    return tx.all(recent.order_by(HeartbeatRow.duty, HeartbeatRow.process))


def forget_dead(tx: Tx) -> None:
    tx.execute(sa.delete(HeartbeatRow).where(HeartbeatRow.seen_at < NOW - timedelta(days=1)))
