"""Builds the replies that the scripted model gives in a test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Block:
    fields: dict[str, Any]


Scripted = Block | Sequence[Block]
"""One reply of the model, which is a block or a list of blocks."""


def call(tool: str, /, **params: Any) -> Block:
    """Returns a block in which the model calls a tool."""
    return Block({"type": "tool_use", "name": tool, "input": params})


def say(text: str) -> Block:
    """Returns a block of the model's text. A reply with text and no call ends the model's turn."""
    return Block({"type": "text", "text": text})
