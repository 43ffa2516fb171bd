"""What a client is told of a call, and what the gate is."""

from contextlib import suppress
from typing import Any

import jsonschema_rs

from hitl.integrations.mcp._upstream import Json

_NOTICE_KEY = "reviewer_edit"


def said(*lines: str | None, is_error: bool = True) -> Json:
    """A result in our own words. Clients check only what is no error against an output schema."""
    content = [_text("\n".join(filter(None, lines)))]
    return {"content": content, "isError": is_error, "resultType": "complete"}


def with_notice(result: Json, notice: str | None, output_schema: Json | None) -> Json:
    if notice is None:
        return result
    told = result | {"content": [_text(notice), *_blocks(result)]}
    # Some clients show the model the structured content in place of the rest.
    if isinstance(structured := result.get("structuredContent"), dict):
        noted = {_NOTICE_KEY: notice} | structured
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            if jsonschema_rs.validator_for(output_schema or {}, offline=True).is_valid(noted):
                told["structuredContent"] = noted
    return told


def for_the_record(result: Json) -> Any:
    if (structured := result.get("structuredContent")) is not None:
        return structured
    return "\n".join(str(block.get("text", f"[{block.get('type')}]")) for block in _blocks(result))


def _blocks(result: Json) -> list[Json]:
    content = result.get("content")
    return [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []


def _text(words: str) -> Json:
    return {"type": "text", "text": words}
