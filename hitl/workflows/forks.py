"""The rows that a fork starts with: its parent's messages and checkpoints, but no call."""

from typing import Any

import sqlalchemy as sa

from hitl import tracing
from hitl.app import Agent
from hitl.schemas.enums import WorkflowStatus
from hitl.store.ids import new_id
from hitl.store.tables import CallRow, CheckpointRow, WorkflowRow
from hitl.store.tx import Tx
from hitl.workflows import records
from hitl.workflows.transcript import Message, Transcript

THINKING = ("thinking", "redacted_thinking")


def create(
    tx: Tx,
    parent: WorkflowRow,
    checkpoint_id: int,
    copied: list[Message],
    agent: Agent,
    **columns: Any,
) -> WorkflowRow:
    """It has spent no tokens and taken no turns."""
    uses = {block.get("id") for message in copied for block in message["content"]}
    fork = tx.one(
        sa.insert(WorkflowRow)
        .values(
            tenant=parent.tenant,
            workflow_id=new_id("wf"),
            status=WorkflowStatus.RUNNING,
            agent=agent.name,
            model=agent.model,
            pin_digest=records.pin(tx, agent),
            start_digest="",
            requested_by=parent.requested_by,
            labels=parent.labels,
            request=parent.request,
            secrets=parent.secrets,
            copied_masks={use: each for use, each in masks_of(tx, parent).items() if use in uses},
            checkpoint_id=checkpoint_id,
            parent_id=parent.workflow_id,
            parent_checkpoint_id=checkpoint_id,
            **columns,
            **tracing.begin_trace(),
        )
        .returning(WorkflowRow)
    )
    kept = "checkpoint_id", "status", "message_count", "unfinished", "created_at"
    ours = {"workflow_key": fork.key, "input_tokens": 0, "output_tokens": 0}
    earlier = sa.select(
        *(getattr(CheckpointRow, name) for name in kept), *map(sa.literal, ours.values())
    ).where(CheckpointRow.workflow_key == parent.key, CheckpointRow.checkpoint_id <= checkpoint_id)
    tx.execute(sa.insert(CheckpointRow).from_select([*kept, *ours], earlier))
    return fork


def copy_messages(
    tx: Tx, fork: WorkflowRow, messages: list[Message], *, with_thinking: bool
) -> Transcript:
    """A message that is left empty keeps its place, since checkpoints count it. It is not sent."""
    said = [
        block["text"]
        for message in messages
        for block in message["content"]
        if (message["role"], block["type"]) == ("user", "text")
    ]
    records.note_messages(tx, fork.key, said)
    transcript = Transcript(fork.key)
    for message in messages:
        kept = [b for b in message["content"] if with_thinking or b["type"] not in THINKING]
        transcript.append(tx, message["role"], kept)
    return transcript


def masks_of(tx: Tx, workflow: WorkflowRow) -> dict[str, dict[str, Any]]:
    """What to hide of each `tool_use` in its messages, by id. It holds names, and no value."""
    guarded = sa.select(CallRow.tool_use_id, CallRow.sensitive, CallRow.edits).where(
        CallRow.workflow_key == workflow.key, sa.func.cardinality(CallRow.sensitive) > 0
    )
    return (workflow.copied_masks or {}) | {
        use_id: {"sensitive": sensitive, "edited": bool(edits)}
        for use_id, sensitive, edits in tx.execute(guarded)
        if use_id
    }
