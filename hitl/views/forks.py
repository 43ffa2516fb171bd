"""Where a fork and its parent part.

JOINED: A workflow's checkpoints, parent and forks, as people read them. All of it is masked.
"""

from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

import sqlalchemy as sa

from hitl.errors import Conflict
from hitl.records.forks import THINKING, with_admins
from hitl.records.transcripts import Message, Transcript
from hitl.schemas.resources import Divergence, Page, Workflow
from hitl.store.tables import CheckpointRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import same_json
from hitl.views.conversation import Dialogue, DialogueLine, get_messages, lines_in
from hitl.views.paging import PageRequest
from hitl.views.workflows import list_workflows, workflow_row

_AFTER = 4
_IDS = {"id", "tool_use_id"}


def divergence(tx: Tx, tenant: str, workflow_id: str, *, name_admins: bool = False) -> Divergence:
    """`name_admins` marks the text that an admin wrote, for a page. The API's is as it was sent."""
    fork = workflow_row(tx, tenant, workflow_id)
    if fork.parent_id is None:
        raise Conflict(f"Workflow {workflow_id} is not a fork, so has no parent to compare with.")
    if fork.purged_at:
        raise Conflict("This fork was purged: its messages are erased.", code="purged")
    parent = workflow_row(tx, tenant, fork.parent_id)
    shared = _shared(tx, parent, fork)

    def around(workflow: WorkflowRow, other: WorkflowRow) -> list[Message]:
        """Two shared messages, since a result names no tool without the reply before it."""
        messages = get_messages(tx, workflow, shared + _AFTER, beside=other)
        return (with_admins(workflow, messages) if name_admins else messages)[shared - 2 :]

    return Divergence(
        shared=shared,
        parent=None if parent.purged_at else around(parent, fork),
        fork=around(fork, parent),
    )


def _shared(tx: Tx, parent: WorkflowRow, fork: WorkflowRow) -> int:
    """Masks would make two different values look the same, so it compares what is stored."""
    copied = tx.one(
        sa.select(CheckpointRow).filter_by(
            workflow_key=fork.key, checkpoint_id=fork.parent_checkpoint_id
        )
    ).message_count
    theirs, ours = (Transcript.load(tx, each.key).messages[copied:] for each in (parent, fork))
    alike = map(same_json, map(_gist, theirs), map(_gist, ours))
    return copied + len(list(takewhile(bool, alike)))


def _gist(message: Message) -> list[Any]:
    """Without what differs between any two runs."""
    blocks = (block for block in message["content"] if block["type"] not in THINKING)
    return [message["role"], *({k: v for k, v in b.items() if k not in _IDS} for b in blocks)]


@dataclass(frozen=True)
class CheckpointView:
    checkpoint: CheckpointRow
    remarks: list[DialogueLine]
    """What it added."""
    copied: bool


@dataclass(frozen=True)
class ForkComparison:
    shared: int
    last_shared: Dialogue
    parent: Dialogue | None
    """None if it was purged."""
    fork: Dialogue


@dataclass(frozen=True)
class Lineage:
    parting: ForkComparison | None
    forks: Page[Workflow]


def lineage_of(tx: Tx, workflow: WorkflowRow) -> Lineage:
    forks = list_workflows(
        tx, workflow.tenant, PageRequest(limit=20), forked_from=workflow.workflow_id
    )
    if workflow.purged_at or not workflow.parent_id:
        return Lineage(None, forks)
    found = divergence(tx, workflow.tenant, workflow.workflow_id, name_admins=True)
    last_shared = Dialogue(_between(found.fork, 1, 2), 0)
    parent = Dialogue(_between(found.parent, 2), 0) if found.parent else None
    fork = Dialogue(_between(found.fork, 2), 0)
    return Lineage(ForkComparison(found.shared, last_shared, parent, fork), forks)


def steps(tx: Tx, workflow: WorkflowRow) -> list[CheckpointView]:
    theirs = sa.select(CheckpointRow).filter_by(workflow_key=workflow.key)
    saved = tx.all(theirs.order_by(CheckpointRow.checkpoint_id))
    messages = with_admins(workflow, get_messages(tx, workflow))
    spans = pairwise([0, *(each.message_count for each in saved)])
    copied = workflow.parent_checkpoint_id or 0
    return [
        CheckpointView(each, _between(messages, *span), each.checkpoint_id <= copied)
        for each, span in zip(saved, spans, strict=True)
    ]


def _between(messages: list[Message], start: int, end: int | None = None) -> list[DialogueLine]:
    """It reads the message before them too, since that names the tools of their results."""
    before = messages[max(start - 1, 0) : start]
    skipped = len(list(lines_in(before)))
    return list(lines_in([*before, *messages[start:end]]))[skipped:]
