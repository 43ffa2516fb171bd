"""Finds what is due or was lost. Any number may run at once."""

import time
from collections import Counter
from collections.abc import Mapping

import sqlalchemy as sa
from structlog.contextvars import clear_contextvars

from hitl import jobs
from hitl.channels.email import outbox
from hitl.engine import Engine
from hitl.engine.execution.claim import revoke_if_lapsed
from hitl.engine.execution.finish import abandon_if_overdue
from hitl.engine.workflows import batches
from hitl.errors import DatabaseUnavailable
from hitl.identity import rate_limits, review_links, sessions
from hitl.logs import log
from hitl.maintenance import heartbeats, rotations
from hitl.records import calls, clicks, external_calls
from hitl.reports import rate_alarm, weekly_summary
from hitl.store.tables import WorkflowRow
from hitl.store.transaction import Tx

BATCH = 1000
"""The sweep fills no list in Redis beyond this."""
# Timers wait behind these. A claim refuses a lapsed call whether or not it has been swept.
_LAPSES = 100
_LATE_RESULT_SECONDS = 10
# Each may have waited seconds for a lock, and timers wait behind these too.
_MOST_FAILED_WAITS = 3


class Sweeper:
    """Sweeps repeatedly, and gives up on no call just after an outage of the database.

    Workers hold the results of calls whose deadlines passed meanwhile, and need a moment to record
    them. A new sweeper waits too, since it cannot know that there was no outage.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pause = min(engine.lease.total_seconds() / 3, _LATE_RESULT_SECONDS)
        self._available_since: float | None = None

    def sweep(self, depths: Mapping[jobs.Lane, int]) -> int:
        since = self._available_since
        end_calls = since is not None and time.monotonic() - since >= self._pause
        try:
            published = sweep(self._engine, depths, end_calls=end_calls)
        except DatabaseUnavailable:
            self._available_since = None
            raise
        if since is None:
            self._available_since = time.monotonic()
        return published


def sweep(engine: Engine, depths: Mapping[jobs.Lane, int], *, end_calls: bool = True) -> int:
    """Rings for the lanes in `depths` whose lists have room. Returns how many it rang for."""
    if end_calls:
        _end_overdue_calls(engine)
    with engine.database.transaction() as tx:
        rotations.schedule(tx, engine.policies)
        batches.schedule(tx)
        rung: Counter[tuple[jobs.Queue, int]] = Counter()
        overdue = jobs.overdue_kinds(tx)
        crowds = jobs.busy_tenants(tx) if overdue else {}
        for lane, depth in depths.items():
            shared_list = lane.kind.queue, lane.priority
            if lane.kind in overdue and (room := BATCH - depth - rung[shared_list]) > 0:
                rung[shared_list] += jobs.publish_overdue(tx, lane, crowds.get(lane.kind, []), room)
        return rung.total()


def start_reports(engine: Engine) -> None:
    with engine.database.transaction() as tx:
        rate_alarm.schedule(tx)
        weekly_summary.schedule(tx, engine.policies)


def delete_expired_rows(engine: Engine) -> None:
    with engine.database.transaction() as tx:
        clicks.delete_old(tx)
        heartbeats.delete_stale(tx)
        sessions.delete_expired(tx)
        review_links.delete_expired(tx)
        rate_limits.delete_expired(tx)
        outbox.delete_old(tx)


def _end_overdue_calls(engine: Engine) -> None:
    """Done here, not in a job: the worker that was lost may have been the only one."""
    with engine.database.transaction() as tx:
        overdue = [(abandon_if_overdue, call) for call in calls.overdue(tx, engine.grace, BATCH)]
        lapsed = [
            (revoke_if_lapsed, call) for call in external_calls.past_start_deadline(tx, _LAPSES)
        ]
        free = _not_locked(tx, {call.workflow_key for _, call in overdue + lapsed})
    failed_waits = 0
    for end, call in overdue + lapsed:
        if call.workflow_key not in free:
            continue
        try:
            end(engine, call.call_id)
        except DatabaseUnavailable as error:  # Perhaps only a lock, which must not stop timers.
            log.warning("call.not_abandoned", call_id=call.call_id, error=str(error))
            failed_waits += 1
            if failed_waits == _MOST_FAILED_WAITS:
                return
            with engine.database.transaction() as tx:  # In an outage, this ends the sweep.
                free = _not_locked(tx, free - {call.workflow_key})
        except Exception:  # The others must not wait for this one.
            log.exception("call.not_abandoned", call_id=call.call_id)
        finally:
            clear_contextvars()  # Or every later line of the log would name that workflow.


def _not_locked(tx: Tx, keys: set[int]) -> set[int]:
    """Those of these workflows that nobody has locked. The rest are left to the next sweep."""
    if not keys:
        return set()
    wanted = WorkflowRow.key == sa.any_(sa.literal(sorted(keys), sa.ARRAY(sa.BigInteger)))
    free = sa.select(WorkflowRow.key).where(wanted)
    return {key for (key,) in tx.execute(free.with_for_update(key_share=True, skip_locked=True))}
