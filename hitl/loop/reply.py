"""Puts a reply together from its streamed events.

The SDK's own helper guesses the end of unfinished params, so half a statement could pass for a
whole one. It also gives up on a lone surrogate, before the reply's tokens have been counted.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from hitl.engine.converse import Usage
from hitl.text import sendable_json, to_json

Json = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    blocks: list[Json] | None
    """None if a call's params cannot be read."""
    stop_reason: str
    usage: Usage = field(default_factory=Usage)
    stop_details: Json | None = None


def reply_from(events: Iterable[Json]) -> Reply | None:
    """None if the stream ended early."""
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
    ending: Json = {}
    counts: Json = {}
    whole = False
    for event in events:
        match event:
            case {"type": "message_start", "message": {"usage": usage}}:
                counts |= usage
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for name in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    pieces[index, name].append(delta[name])
            case {"type": "message_delta", "delta": delta, "usage": usage}:
                ending |= delta
                counts |= {name: count for name, count in usage.items() if count is not None}
            case {"type": "message_stop"}:
                whole = True
    if not (whole and (stop_reason := ending.get("stop_reason"))):
        return None
    details = sendable_json(ending.get("stop_details"))
    return Reply(_filled_in(blocks, pieces), stop_reason, _usage_of(counts), details)


def reply_in(message: Json) -> Reply | None:
    """Of a message that came whole."""
    if not (stop_reason := message.get("stop_reason")):
        return None
    blocks = _filled_in(dict(enumerate(message["content"])), {})
    details = sendable_json(message.get("stop_details"))
    return Reply(blocks, stop_reason, _usage_of(message["usage"]), details)


def _filled_in(
    blocks: dict[int, Json], pieces: dict[tuple[int, str], list[str]]
) -> list[Json] | None:
    try:
        for (index, name), parts in pieces.items():
            if name != "partial_json":
                blocks[index][name] = (blocks[index].get(name) or "") + "".join(parts)
            elif params := "".join(parts):
                blocks[index]["input"] = json.loads(params)
        # This parser refuses what is nested too deeply to be stored and sent back.
        content: list[Json] = from_json(to_json(sendable_json(list(blocks.values()))))
    except (ValueError, RecursionError):
        return None
    return content


def _usage_of(counts: Json) -> Usage:
    fresh, read, written, output = (
        counts.get(f"{kind}_tokens") or 0
        for kind in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    return Usage(input=fresh + read + written, output=output, cache_read=read)
