"""Params as text, exactly: no value can pass for another param, or hide one."""

from collections.abc import Iterator
from typing import Any

from hitl.text import escape_invisible, to_json

_MOST_SHOWN = 30
_MOST_INLINE = 8


def format_params(params: dict[str, Any]) -> str:
    return "\n".join(_entries(params)) or "No params."


def shorten_params(params: dict[str, Any], room: int) -> str:
    return "\n".join(_fitted(list(_entries(params)), room, _MOST_SHOWN)) or format_params(params)


def format_call(tool: str, params: dict[str, Any], room: int | None = None) -> str:
    """On one line, so that no value can pass for another call."""
    entries = [
        escape_invisible(f"{name if name.isidentifier() else to_json(name)}: {to_json(value)}")
        for name, value in params.items()
    ]
    return f"{tool}({', '.join(_fitted(entries, room, _MOST_INLINE) if room else entries)})"


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}… [cut: {len(text) - limit:,} more characters]"


def _fitted(entries: list[str], room: int, most: int) -> list[str]:
    """Long values share the room that short ones leave, so an essay never crowds out an amount."""
    shown, left_out = entries[:most], len(entries) - most
    shares = {}
    by_length = sorted(range(len(shown)), key=lambda position: len(shown[position]))
    for done, position in enumerate(by_length):
        shares[position] = min(len(shown[position]), room // (len(shown) - done))
        room -= shares[position]
    lines = [clip(entry, shares[position]) for position, entry in enumerate(shown)]
    if left_out > 0:
        lines.append(f"[cut: {left_out:,} more params]")
    return lines


def _entries(params: dict[str, Any]) -> Iterator[str]:
    for name, value in params.items():
        if isinstance(value, str) and "\n" in value:
            yield escape_invisible(f"{name}:\n│ " + value.replace("\n", "\n│ "))
        else:
            yield escape_invisible(f"{name}: {to_json(value)}")
