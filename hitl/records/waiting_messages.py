"""Reads the user's messages that the model has not been given yet.

They join the transcript only when the turn ends. While a review is open their number can only
grow, so that number is enough to say which of them a reviewer has seen.
"""

from collections import defaultdict
from collections.abc import Iterable

import sqlalchemy as sa

from hitl.records import forks
from hitl.store.tables import CallRow, QueuedInputRow, WorkflowRow
from hitl.store.transaction import Tx


def read_unmasked(tx: Tx, workflows: Iterable[WorkflowRow]) -> dict[int, list[str]]:
    """Returns each workflow's waiting messages, oldest first, by workflow key."""
    texts: dict[int, list[str]] = defaultdict(list)
    if waiting := {workflow.key: workflow for workflow in workflows if workflow.queued_inputs}:
        query = sa.select(QueuedInputRow).where(QueuedInputRow.workflow_key.in_(waiting))
        for row in tx.all(query.order_by(QueuedInputRow.seq)):
            texts[row.workflow_key].append(row.text)
    for key, workflow in waiting.items():
        texts[key] = forks.users_inputs(workflow, texts[key])
    return texts


def count_for_call(tx: Tx, workflow: WorkflowRow, call: CallRow) -> int:
    """Returns how many messages the user has sent since the call was made."""
    return len(read_unmasked(tx, [workflow])[workflow.key]) if apply_to_call(workflow, call) else 0


def apply_to_call(workflow: WorkflowRow, call: CallRow) -> bool:
    """Returns whether the call is in the current turn, so that unread user messages concern it."""
    return call.checkpoint_id == workflow.checkpoint_id
