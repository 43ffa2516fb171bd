"""A workflow's messages, as people may read them."""

from typing import Any

import sqlalchemy as sa

from hitl import masks
from hitl.store.database import Tx
from hitl.store.tables import CallRow, WorkflowRow
from hitl.text import edit_notice
from hitl.workflows.transcript import Message, Transcript

_PROSE = {"text", "thinking", "content"}


def conversation(tx: Tx, workflow: WorkflowRow, count: int | None = None) -> list[Message]:
    """Its first `count` messages, or all of them. With no sensitive param, they are verbatim."""
    messages = Transcript.load(tx, workflow.key, count).messages
    guarded = sa.select(CallRow).where(
        CallRow.workflow_key == workflow.key, sa.func.cardinality(CallRow.sensitive) > 0
    )
    calls = {call.tool_use_id: call for call in tx.all(guarded) if call.tool_use_id}
    if not calls:
        return messages
    return [
        message | {"content": [_masked(each, calls, workflow) for each in message["content"]]}
        for message in messages
    ]


def _masked(
    block: dict[str, Any], calls: dict[str, CallRow], workflow: WorkflowRow
) -> dict[str, Any]:
    call = calls.get(block.get("id") or block.get("tool_use_id") or "")
    if call and block["type"] == "tool_use":
        given = block["input"]
        shown = masks.hide(given, call.sensitive) if isinstance(given, dict) else masks.MASK
        return block | {"input": shown}
    if call and call.edits:
        rest = block["content"].removeprefix(edit_notice(call.params))
        notice = edit_notice(masks.hide(call.params, call.sensitive))
        return block | {"content": notice + masks.scrub(rest, workflow.secrets)}
    return block | {key: masks.scrub(block[key], workflow.secrets) for key in _PROSE & block.keys()}
