"""Each change of a call's status is one guarded statement."""

import uuid
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from hitl.schemas.enums import CallStatus
from hitl.store.database import Tx
from hitl.store.ids import new_id
from hitl.store.tables import NOW, CallRow, WorkflowRow

WAITING, READY, STARTED, SUCCEEDED, FAILED, UNKNOWN, SKIPPED = CallStatus

# A call that has not started becomes unknown when an earlier attempt, or a restore, left doubt.
_NEXT = {
    WAITING: {WAITING, READY, SKIPPED, UNKNOWN},
    READY: {WAITING, STARTED, SKIPPED, UNKNOWN},
    STARTED: {SUCCEEDED, FAILED, UNKNOWN, READY},
    UNKNOWN: {SUCCEEDED, FAILED, UNKNOWN, WAITING, READY},
}

_GET = sa.select(CallRow).where(CallRow.call_id == sa.bindparam("id"))
_OF_TURN = (
    sa.select(CallRow)
    .filter_by(workflow_key=sa.bindparam("key"), checkpoint_id=sa.bindparam("checkpoint"))
    .order_by(CallRow.position)
)
_CREATE = sa.insert(CallRow).returning(CallRow)
_CHANGE = (
    sa.update(CallRow)
    .where(
        CallRow.call_id == sa.bindparam("id"),
        CallRow.status == sa.bindparam("was"),
        CallRow.attempt == sa.bindparam("at_attempt"),
    )
    .returning(CallRow)
)
_START = _CHANGE.values(deadline=NOW + sa.bindparam("timeout", type_=sa.Interval))


def create(tx: Tx, workflow: WorkflowRow, **values: Any) -> CallRow:
    ours = {
        "call_id": new_id("call"),
        "idempotency_key": str(uuid.uuid4()),
        "workflow_key": workflow.key,
        "tenant": workflow.tenant,
        "workflow_id": workflow.workflow_id,
        "checkpoint_id": None if workflow.external else workflow.checkpoint_id,
    }
    return tx.write(_CREATE, ours | values)


def get(tx: Tx, call_id: str) -> CallRow:
    return tx.one(_GET, id=call_id)


def of_turn(tx: Tx, workflow: WorkflowRow) -> list[CallRow]:
    """The calls that the latest reply asked for, in order."""
    return tx.all(_OF_TURN, key=workflow.key, checkpoint=workflow.checkpoint_id)


def succeeded_since(tx: Tx, call: CallRow) -> bool:
    """Whether a later call of the same workflow has succeeded."""
    later = sa.exists().where(
        CallRow.workflow_key == call.workflow_key,
        CallRow.seq > call.seq,
        CallRow.status == SUCCEEDED,
    )
    return bool(tx.value(sa.select(later)))


def overdue(tx: Tx, grace: timedelta, limit: int) -> list[CallRow]:
    return tx.all(
        sa.select(CallRow)
        .where(CallRow.status == STARTED, CallRow.deadline <= NOW - grace)
        .order_by(CallRow.deadline)
        .limit(limit)
    )


def move(tx: Tx, call: CallRow, status: CallStatus, **values: Any) -> CallRow:
    return change(tx, call, status=_next(call, status), **values)


def start(tx: Tx, call: CallRow, timeout: timedelta) -> CallRow:
    values = {"status": _next(call, STARTED), "attempt": call.attempt + 1, "reason": None}
    return tx.write(_START, values, timeout=timeout, **_as_read(call))


def change(tx: Tx, call: CallRow, **values: Any) -> CallRow:
    """Applies only if the status and the attempt are still those that were read."""
    return tx.write(_CHANGE, values, **_as_read(call))


def _next(call: CallRow, status: CallStatus) -> CallStatus:
    if status not in _NEXT.get(call.status, ()):
        raise AssertionError(f"A call cannot go from {call.status} to {status}.")
    return status


def _as_read(call: CallRow) -> dict[str, Any]:
    return {"id": call.call_id, "was": call.status, "at_attempt": call.attempt}
