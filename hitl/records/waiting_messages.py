"""Reads the user's messages that the model has not been given yet.

They join the transcript only when the turn ends. So while a review is open their number can only
grow, and that number is enough to say which of them a reviewer has seen.
"""

from collections import defaultdict
from collections.abc import Iterable

import sqlalchemy as sa

from hitl import masks
from hitl.records import forks
from hitl.store.tables import CallRow, QueuedInputRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import truncate

_SHOWN_CHARS = 10_000


def of_workflows(tx: Tx, workflows: Iterable[WorkflowRow]) -> dict[int, list[str]]:
    """Returns them masked and oldest first, by workflow key. It takes one query at most."""
    found: dict[int, list[str]] = defaultdict(list)
    waiting = {each.key: each for each in workflows if each.queued_inputs}
    if not waiting:
        return found
    rows = (
        sa.select(QueuedInputRow)
        .where(QueuedInputRow.workflow_key.in_(waiting))
        .order_by(QueuedInputRow.seq)
    )
    for row in tx.all(rows):
        found[row.workflow_key].append(row.text)
    for key, workflow in waiting.items():
        texts = masks.scrub(forks.users_inputs(workflow, found[key]), workflow.secrets)
        found[key] = [truncate(text, _SHOWN_CHARS) for text in texts]
    return found


def of_call(tx: Tx, workflow: WorkflowRow, call: CallRow) -> list[str]:
    return of_workflows(tx, [workflow])[workflow.key] if apply_to_call(workflow, call) else []


def apply_to_call(workflow: WorkflowRow, call: CallRow) -> bool:
    """Whether the messages that wait now are waiting for this call's turn to end."""
    return call.checkpoint_id == workflow.checkpoint_id
