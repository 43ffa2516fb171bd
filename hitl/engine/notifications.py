"""Leaves a job for each card that no longer says what is true."""

import sqlalchemy as sa

from hitl import jobs
from hitl.engine.core import WorkflowTx
from hitl.records import calls
from hitl.schemas.enums import NOT_STARTED, CallStatus
from hitl.store.tables import CallRow, SlackPostRow

_IS_POSTED = sa.exists().where(SlackPostRow.review_id == sa.bindparam("key"))


def show_review(locked: WorkflowTx, review_id: str) -> None:
    jobs.enqueue(locked.tx, jobs.Kind.CARD, review_id, tenant=locked.workflow.tenant)


def update_review(locked: WorkflowTx, review_id: str) -> None:
    """For a review that asks nothing more: only a card that is, or is being, posted needs it."""
    jobs.enqueue_if(locked.tx, jobs.Kind.CARD, review_id, _IS_POSTED, tenant=locked.workflow.tenant)


def allow_another_reminder(locked: WorkflowTx, review_id: str) -> None:
    locked.tx.execute(sa.update(SlackPostRow).filter_by(review_id=review_id).values(reminded=False))


def update_call(locked: WorkflowTx, call: CallRow) -> None:
    """So that they say how the call ended."""
    if call.approval_id:
        update_review(locked, call.approval_id)
    # The rest of the turn is held up by this call, or has been until now.
    if call.status in (CallStatus.READY, CallStatus.UNKNOWN) or call.resolution_id:
        update_siblings(locked, call)


def update_siblings(locked: WorkflowTx, call: CallRow) -> None:
    """Their cards speak of this call. A refusal needs none of this: it ends them all."""
    for other in calls.others_in_turn(locked.tx, call):
        if other.approval_id and other.status in NOT_STARTED:
            show_review(locked, other.approval_id)
