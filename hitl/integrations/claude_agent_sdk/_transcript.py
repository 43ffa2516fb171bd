"""Reads the user's prompts and the model's reasoning from Claude Code's transcript of a session."""

import json
import re
from collections import deque
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import anyio

from hitl.integrations._adapter import CallBackground

# Claude Code writes its transcript about a tenth of a second late.
_POLL_SECONDS, _MAX_POLLS = 0.02, 50
_MAX_CALLS = 200
# hitl's words for a pending call, and Claude Code's for one that it skips when it defers another.
_POSTPONED = re.compile("This call (has not run yet|did not run)")


class _TranscriptReader:
    """Follows one transcript, a file of JSON lines. Each `read` parses only the new lines."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._reply_id: object = None
        self._reply_text = {"text": "", "thinking": ""}
        self._reasoning: dict[str, str] = {}
        self._is_missing = False
        self.prompts: list[str] = []
        """The user's first prompt and latest prompt."""
        self.postponed = deque[str](maxlen=_MAX_CALLS)

    async def reasoning_for(self, tool_use_id: str) -> str | None:
        for _ in range(1 if self._is_missing else _MAX_POLLS):
            self.read()
            if tool_use_id in self._reasoning:
                break
            await anyio.sleep(_POLL_SECONDS)
        self._is_missing = not self._offset  # The session is not saved, or not on this machine.
        return self._reasoning.get(tool_use_id)

    def read(self) -> None:
        with suppress(OSError), self._path.open("rb") as lines:
            lines.seek(self._offset)
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                # The format is Claude Code's own. If it changes, calls are still gated.
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    self._add_entry(json.loads(line))

    def _add_entry(self, entry: dict[str, Any]) -> None:
        content = entry["message"]["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        # Tools' results, summaries and Claude Code's reminders are user messages too.
        if entry["type"] == "user" and entry.get("promptSource") not in (None, "system"):
            text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
            self.prompts[1:] = [text]
        elif entry["type"] == "user":
            errors = (block for block in blocks if block.get("is_error"))
            self.postponed += (
                e["tool_use_id"] for e in errors if _POSTPONED.search(str(e["content"]))
            )
        elif entry["type"] == "assistant":
            if entry["message"]["id"] != self._reply_id:  # Each block of a reply has its own line.
                self._reply_id = entry["message"]["id"]
                self._reply_text = dict.fromkeys(self._reply_text, "")
            for block in blocks:
                if (kind := block["type"]) in self._reply_text:
                    self._reply_text[kind] = f"{self._reply_text[kind]}\n{block[kind]}".strip()
                elif kind == "tool_use":
                    self._reasoning[block["id"]] = (
                        self._reply_text["text"] or self._reply_text["thinking"]
                    )
            while len(self._reasoning) > _MAX_CALLS:
                del self._reasoning[next(iter(self._reasoning))]


_open_transcript = lru_cache(maxsize=256)(_TranscriptReader)


def postponed_call_ids(event: Any) -> list[str]:
    """Returns the ids of the session's calls that the model was told to make again later."""
    if not event.get("transcript_path"):
        return []
    transcript = _open_transcript(Path(event["transcript_path"]))
    transcript.read()
    return list(transcript.postponed)


async def read_background(event: Any) -> CallBackground:
    if not event.get("transcript_path"):
        return CallBackground(event.get("agent_type"))
    path = Path(event["transcript_path"])
    session = own = _open_transcript(path)
    if subagent := event.get("agent_id"):
        own = _open_transcript(path.with_suffix("") / "subagents" / f"agent-{subagent}.jsonl")
    reasoning = await own.reasoning_for(event["tool_use_id"])
    session.read()
    return CallBackground(event.get("agent_type"), tuple(session.prompts), reasoning)
