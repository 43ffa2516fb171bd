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

NOT_STARTED = (WAITING, READY)

# A call that has not started becomes unknown when an earlier attempt, or a restore, left doubt.
_NEXT = {
    WAITING: {WAITING, READY, SKIPPED, UNKNOWN},
    READY: {WAITING, STARTED, SKIPPED, UNKNOWN},
    STARTED: {SUCCEEDED, FAILED, UNKNOWN, READY},
    UNKNOWN: {SUCCEEDED, FAILED, UNKNOWN, WAITING, READY},
}


def create(tx: Tx, workflow: WorkflowRow, **values: Any) -> CallRow:
    return tx.one(
        sa.insert(CallRow)
        .values(
            call_id=new_id("call"),
            idempotency_key=str(uuid.uuid4()),
            workflow_key=workflow.key,
            tenant=workflow.tenant,
            workflow_id=workflow.workflow_id,
            checkpoint_id=workflow.checkpoint_id,
            **values,
        )
        .returning(CallRow)
    )


def get(tx: Tx, call_id: str) -> CallRow:
    return tx.one(sa.select(CallRow).where(CallRow.call_id == call_id))


def of_turn(tx: Tx, workflow: WorkflowRow) -> list[CallRow]:
    """The calls that the latest reply asked for, in order."""
    return tx.all(
        sa.select(CallRow)
        .where(CallRow.workflow_key == workflow.key)
        .where(CallRow.checkpoint_id == workflow.checkpoint_id)
        .order_by(CallRow.position)
    )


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
    if status not in _NEXT.get(call.status, ()):
        raise AssertionError(f"A call cannot go from {call.status} to {status}.")
    return change(tx, call, status=status, **values)


def start(tx: Tx, call: CallRow, timeout: timedelta) -> CallRow:
    return move(tx, call, STARTED, attempt=call.attempt + 1, deadline=NOW + timeout, reason=None)


def change(tx: Tx, call: CallRow, **values: Any) -> CallRow:
    """Applies only if the status and the attempt are still those that were read."""
    return tx.one(
        sa.update(CallRow)
        .where(
            CallRow.call_id == call.call_id,
            CallRow.status == call.status,
            CallRow.attempt == call.attempt,
        )
        .values(**values)
        .returning(CallRow)
    )
