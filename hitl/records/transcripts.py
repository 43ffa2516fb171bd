"""Stores a workflow's messages, each once and compressed, and its checkpoints."""

import json
from typing import Any, Self

import sqlalchemy as sa
import zstandard

from hitl.store.tables import Awaits, CheckpointRow, MessageRow, QueuedInputRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import to_json

Message = dict[str, Any]

# Each message is compressed against this much of the text before it, so this must never change.
_WINDOW_BYTES = 64 * 1024
_LEVEL = 9


class Transcript:
    def __init__(self, workflow_key: int) -> None:
        self.messages: list[Message] = []
        self.size = 0
        self._workflow_key = workflow_key
        self._window = b""

    @classmethod
    def load(cls, tx: Tx, workflow_key: int, count: int | None = None) -> Self:
        transcript = cls(workflow_key)
        rows = sa.select(MessageRow).where(MessageRow.workflow_key == workflow_key)
        for row in tx.all(rows.order_by(MessageRow.position).limit(count)):
            unpacker = zstandard.ZstdDecompressor(dict_data=transcript._dictionary())
            transcript._remember(unpacker.decompress(row.packed))
        return transcript

    def append(self, tx: Tx, role: str, content: list[dict[str, Any]]) -> None:
        text = to_json({"role": role, "content": content}).encode()
        packer = zstandard.ZstdCompressor(level=_LEVEL, dict_data=self._dictionary())
        tx.append(
            MessageRow,
            workflow_key=self._workflow_key,
            position=len(self.messages),
            packed=packer.compress(text),
        )
        self._remember(text)

    def _remember(self, text: bytes) -> None:
        self.messages.append(json.loads(text))
        self.size += len(text)
        self._window = (self._window + text)[-_WINDOW_BYTES:]

    def _dictionary(self) -> zstandard.ZstdCompressionDict | None:
        if not self._window:
            return None
        return zstandard.ZstdCompressionDict(self._window, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def reviewer_block(text: str) -> dict[str, Any]:
    """Returns a text block for a user's turn, marked as a reviewer's words and not the user's."""
    return {"type": "text", "text": text, "reviewer": True}


def is_reviewer_block(block: dict[str, Any]) -> bool:
    return "reviewer" in block and block["type"] == "text"


def as_sent(message: Message) -> Message:
    """Returns the message as the model's API accepts it, without hitl's tags on reviewers' text."""
    content = [
        {"type": "text", "text": block["text"]} if is_reviewer_block(block) else block
        for block in message["content"]
    ]
    return message | {"content": content}


def save_checkpoint(tx: Tx, workflow: WorkflowRow, transcript: Transcript) -> None:
    tx.append(
        CheckpointRow,
        workflow_key=workflow.key,
        checkpoint_id=workflow.checkpoint_id,
        status=workflow.status,
        message_count=len(transcript.messages),
        unfinished=workflow.awaits is Awaits.CONTINUATION,
        input_tokens=workflow.input_tokens,
        output_tokens=workflow.output_tokens,
    )


def queue_input(tx: Tx, workflow_key: int, text: str) -> None:
    tx.execute(sa.insert(QueuedInputRow).values(workflow_key=workflow_key, text=text))


def take_inputs(tx: Tx, workflow_key: int) -> list[str]:
    taken = tx.all(
        sa.delete(QueuedInputRow)
        .where(QueuedInputRow.workflow_key == workflow_key)
        .returning(QueuedInputRow)
    )
    return [row.text for row in sorted(taken, key=lambda row: row.seq)]
