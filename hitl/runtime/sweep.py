"""Finds what is due or was lost. Any number may run at once."""

from collections import Counter
from collections.abc import Mapping

from structlog.contextvars import clear_contextvars

from hitl import jobs
from hitl.approvals import clicks
from hitl.calls import records as calls
from hitl.channels.email import outbox
from hitl.engine import Engine
from hitl.engine.finish import abandon_if_overdue
from hitl.errors import DatabaseUnavailable
from hitl.identity import allowances, links, sessions
from hitl.telemetry import log
from hitl.upkeep import heartbeats, rotations

BATCH = 500
"""The sweep fills no list in Redis beyond this."""


def sweep(engine: Engine, depths: Mapping[jobs.Kind, int]) -> int:
    """Rings for the kinds in `depths` whose lists have room. Returns how many it rang for."""
    _abandon_overdue_calls(engine)
    with engine.database.transaction() as tx:
        rotations.schedule(tx, engine.policies)
        rung: Counter[tuple[jobs.Queue, int]] = Counter()
        for kind, depth in depths.items():
            shared_list = kind.queue, kind.priority
            if (room := BATCH - depth - rung[shared_list]) > 0:
                rung[shared_list] += jobs.ring_overdue(tx, kind, room)
        return rung.total()


def tidy(engine: Engine) -> None:
    with engine.database.transaction() as tx:
        clicks.forget_old(tx)
        heartbeats.forget_dead(tx)
        sessions.forget_old(tx)
        links.forget_old(tx)
        allowances.forget_old(tx)
        outbox.forget_old(tx)


def _abandon_overdue_calls(engine: Engine) -> None:
    """Done here, not in a job: the worker that was lost may have been the only one."""
    with engine.database.transaction() as tx:
        overdue = calls.overdue(tx, engine.grace, BATCH)
    for call in overdue:
        try:
            abandon_if_overdue(engine, call.call_id)
        except DatabaseUnavailable as error:  # Perhaps only a lock, which must not stop timers.
            log.warning("call.not_abandoned", call_id=call.call_id, error=str(error))
            return
        except Exception:  # Its job will fail visibly. The others must not wait for that.
            log.exception("call.not_abandoned", call_id=call.call_id)
        finally:
            clear_contextvars()  # Or every later line of the log would name that workflow.
