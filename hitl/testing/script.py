"""What the model says in a test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Block:
    fields: dict[str, Any]


Scripted = Block | Sequence[Block]
"""One reply. A list makes one reply of several blocks."""


def call(tool: str, /, **params: Any) -> Block:
    """The model calls a tool."""
    return Block({"type": "tool_use", "name": tool, "input": params})


def say(text: str) -> Block:
    """The model writes text. With no call beside it, that ends its turn."""
    return Block({"type": "text", "text": text})
