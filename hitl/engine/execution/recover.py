"""After a restore: whatever might have run since the backup goes to a person."""

from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa

from hitl import jobs
from hitl.audit import Actor, Event
from hitl.engine import restores
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.settle import open_turn, settle
from hitl.engine.transitions import cancel_approval, mark_unknown, withdraw_resolution
from hitl.errors import Conflict
from hitl.records import workflows
from hitl.schemas.enums import NOT_STARTED, CallStatus, RiskTier, WorkflowStatus
from hitl.store.database import Database
from hitl.store.tables import CallRow, HoldRow, WorkflowRow

_DOUBT = "The database was restored from a backup or a standby, so this call may have run already."
_DISTRUST = "The database was restored or failed over. The agent may have done this already."
# An external workflow may be a service's only one, and never end.
_EXTERNAL_DISTRUST = timedelta(hours=24)
# Few enough rows for one statement to stay well inside its timeout.
_BATCH = 5000


@dataclass(frozen=True)
class Recovered:
    tenant: str
    workflow_id: str
    doubted_calls: list[str]


def recover(engine: Engine, actor: Actor) -> list[Recovered]:
    """Goes through the open workflows, one transaction each. It is safe to run twice.

    Calls are held until it has finished, so workers may keep running, and it may be interrupted.
    """
    hold = restores.declare(engine.database, actor)
    _distrust_every_workflow(engine)
    with engine.database.transaction() as tx:
        closed = [WorkflowStatus.COMPLETED, WorkflowStatus.CANCELLED]
        still_open = sa.select(WorkflowRow.key).where(
            WorkflowRow.status.not_in(closed), WorkflowRow.purged_at.is_(None)
        )
        keys = tx.execute(still_open.order_by(WorkflowRow.key)).scalars().all()
    recovered = []
    for key in keys:
        with engine.lock(workflows.by_key(key)) as locked:
            doubted = _recover(locked, actor)
        recovered.append(Recovered(locked.workflow.tenant, locked.workflow.workflow_id, doubted))
    _lift(engine.database, hold, actor, restores.RecoveryOutcome.RECOVERED)
    return recovered


def confirm_nothing_lost(database: Database, hold: HoldRow, actor: Actor) -> None:
    """Lifts the hold on a person's word, and leaves every call as it is."""
    _lift(database, hold, actor, restores.RecoveryOutcome.NOTHING_LOST)


def _lift(
    database: Database, hold: HoldRow, actor: Actor, ending: restores.RecoveryOutcome
) -> None:
    if not restores.lift(database, hold, actor, ending):
        raise Conflict(
            "The database was restored or failed over again meanwhile, so calls are still held. "
            "Run `hitl recover` again."
        )


def _distrust_every_workflow(engine: Engine) -> None:
    """The model may ask again for calls that the restore has forgotten, under new ids.

    A completed workflow too may have been continued since, and may be sent that message again.
    """
    after = 0
    while True:
        with engine.database.transaction() as tx:
            batch = sa.select(WorkflowRow.key).where(WorkflowRow.key > after)
            keys = tx.execute(batch.order_by(WorkflowRow.key).limit(_BATCH)).scalars().all()
            if not keys:
                return
            these = WorkflowRow.key.between(keys[0], keys[-1])
            until = sa.case((WorkflowRow.external, tx.now + _EXTERNAL_DISTRUST))
            distrusting = sa.update(WorkflowRow).values(distrust=_DISTRUST, distrust_until=until)
            tx.execute(distrusting.where(these))
        after = keys[-1]


def _recover(locked: WorkflowTx, actor: Actor) -> list[str]:
    doubted = [call for call in open_turn(locked) if _might_have_run(call)]
    locked.record(Event.WORKFLOW_RECOVERED, actor=actor, calls=[call.call_id for call in doubted])
    jobs.drop_advancing(locked.tx, locked.workflow.key)
    for call in doubted:
        cancel_approval(locked, call, _DOUBT)
        if call.status is CallStatus.UNKNOWN:
            withdraw_resolution(locked, call, "The database was restored, so it is asked anew.")
        tool = locked.engine.tool(locked.workflow, call.tool)
        deadline = locked.tx.now + timedelta(seconds=tool.timeout if tool else 0)
        deadline = max(deadline, call.deadline or deadline)
        # The forgotten run may have been any later attempt, so old buttons must not count.
        mark_unknown(
            locked, call, _DOUBT, reconcile=False, attempt=call.attempt + 1, deadline=deadline
        )
    settle(locked)
    return [call.call_id for call in doubted]


def _might_have_run(call: CallRow) -> bool:
    unfinished = (*NOT_STARTED, CallStatus.STARTED, CallStatus.UNKNOWN)
    return call.status in unfinished and call.risk_tier is not RiskTier.LOW
