"""A workflow's messages, as people may read them.

JOINED: A conversation, as the remarks that people read. All of it is masked.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from hitl import masks
from hitl.records.forks import masks_of, with_admins
from hitl.records.transcripts import Message, Transcript
from hitl.store.tables import CallRow, CheckpointRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import edit_notice, parse_edit_notice, to_json

_PROSE = {"text", "thinking", "content"}


def get_messages(
    tx: Tx, workflow: WorkflowRow, count: int | None = None, *, beside: WorkflowRow | None = None
) -> list[Message]:
    """Its first `count` messages, or all of them. With no sensitive param, they are verbatim.

    Shown `beside` another workflow, it also hides what that one has learnt to hide.
    """
    secrets = [*workflow.secrets, *(beside.secrets if beside else ())]
    messages = Transcript.load(tx, workflow.key, count).messages
    calls = masks_of(tx, workflow)
    if not (calls or secrets):
        return messages
    return [
        message | {"content": [_masked(each, calls, secrets) for each in message["content"]]}
        for message in messages
    ]


def _masked(
    block: dict[str, Any], calls: dict[str, dict[str, Any]], secrets: list[str]
) -> dict[str, Any]:
    call = calls.get(block.get("id") or block.get("tool_use_id") or "")
    if call and block["type"] == "tool_use":
        given = block["input"]
        shown = (
            masks.mask_params(given, call["sensitive"]) if isinstance(given, dict) else masks.MASK
        )
        return block | {"input": shown}
    if call:
        notice, text = "", block["content"]
        if call["edited"]:
            first, newline, text = text.partition("\n")
            notice = (
                edit_notice(masks.mask_params(parse_edit_notice(first), call["sensitive"]))
                + newline
            )
        if call.get("result") and not block.get("is_error"):
            text = _without_result(text, call["result"])
        return block | {"content": notice + masks.scrub(text, secrets)}
    return block | {key: masks.scrub(block[key], secrets) for key in _PROSE & block.keys()}


def _without_result(text: str, keys: masks.ResultKeys) -> str:
    """A result that has keys is the last line, as JSON. Any other is hidden with all the text."""
    note, newline, last = text.rpartition("\n")
    try:
        result = json.loads(last)
    except (ValueError, RecursionError):
        return masks.MASK
    hidden = masks.mask_result(result, keys)
    return masks.MASK if hidden == masks.MASK else note + newline + to_json(hidden)


_LATEST = 20


@dataclass(frozen=True)
class DialogueLine:
    kind: Literal["user", "admin", "agent", "thinking", "call", "result", "error"]
    content: Any
    """Text, or a call's params."""
    tool: str | None = None
    admin: str | None = None
    """Who wrote it, when they forked the workflow."""


@dataclass(frozen=True)
class Dialogue:
    remarks: list[DialogueLine]
    left_out: int
    """How many came before these."""


def dialogue_of(
    tx: Tx, workflow: WorkflowRow, *, whole: bool, count: int | None = None
) -> Dialogue:
    remarks = list(lines_in(with_admins(workflow, get_messages(tx, workflow, count))))
    shown = remarks if whole else remarks[-_LATEST:]
    return Dialogue(shown, len(remarks) - len(shown))


def leading_to(tx: Tx, workflow: WorkflowRow, call: CallRow, *, whole: bool) -> Dialogue:
    """Reviewing one call gives no view of what the workflow went on to do."""
    asked_at = sa.select(CheckpointRow.message_count).filter_by(
        workflow_key=workflow.key, checkpoint_id=call.checkpoint_id
    )
    return dialogue_of(tx, workflow, whole=whole, count=tx.value(asked_at) or 0)


def lines_in(messages: list[Message]) -> Iterator[DialogueLine]:
    tools = {}
    for message in messages:
        for block in message["content"]:
            match block:
                case {"type": "text", "reviewer": True}:
                    pass  # The call's result has said the same.
                case {"type": "text", "text": text, "admin": admin}:
                    yield DialogueLine("admin", text, admin=admin)
                case {"type": "text", "text": str(text)} if text.strip():
                    yield DialogueLine("user" if message["role"] == "user" else "agent", text)
                case {"type": "thinking", "thinking": str(text)} if text.strip():
                    yield DialogueLine("thinking", text)
                case {"type": "tool_use", "id": use_id, "name": tool}:
                    tools[use_id] = tool
                    yield DialogueLine("call", block.get("input"), tool)
                case {"type": "tool_result", "tool_use_id": use_id, "content": content}:
                    text = content if isinstance(content, str) else to_json(content)
                    yield DialogueLine(
                        "error" if block.get("is_error") else "result", text, tools.get(use_id)
                    )
