"""Formats JSON values as people write them, so that no two values read the same.

Text has no quotes unless it could be taken for something else: the text “42” differs from the
number 42, and “ana ” from ana.
"""

import json
import re
from typing import Any

from hitl.text import escape_invisible, to_json

_EMPTY: dict[type, str] = {str: "(empty text)", list: "(empty list)", dict: "(no fields)"}
_NONE = "(none)"
_BOOLEANS = {True: "yes", False: "no"}
_WORDS = {*_EMPTY.values(), _NONE, *_BOOLEANS.values(), "true", "false", "null"}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[-+][0-9]+)?")
_OPENERS = ("“", "[", "{")
_SEPARATORS = re.compile(r"[,()\[\]{}“”\n]|: ")
_PLAIN_NAME = re.compile(r"[\w.-]+(?: [\w.-]+)*")


def format_value(value: Any) -> str:
    """Formats a value shown by itself. It is one line, unless it is a string with newlines."""
    if isinstance(value, str) and value:
        return _quote(value) if _is_ambiguous(value) else value
    return format_inline(value)


def format_inline(value: Any) -> str:
    """Formats a value on one line, for use in a comma-separated list. Ambiguous text is quoted."""
    if value is None:
        return _NONE
    if isinstance(value, bool):
        return _BOOLEANS[value]
    if not value and type(value) in _EMPTY:
        return _EMPTY[type(value)]
    if isinstance(value, str):
        needs_quotes = _is_ambiguous(value) or _SEPARATORS.search(value)
        return _quote(value).replace("\n", "\\n") if needs_quotes else value
    if isinstance(value, list):
        return f"[{', '.join(map(format_inline, value))}]"
    if isinstance(value, dict):
        fields = (f"{format_name(name)}: {format_inline(item)}" for name, item in value.items())
        return f"{{{', '.join(fields)}}}"
    return to_json(value)


def format_name(name: str) -> str:
    """Formats a param's or field's name, quoting one like `a: 1` that could mislead a reader."""
    is_plain = _PLAIN_NAME.fullmatch(name) and escape_invisible(name) == name
    return name if is_plain else _quote(name).replace("\n", "\\n")


def format_side(json_text: str | None) -> str:
    """Formats the `before` or the `after` of a `FieldChange` on one line."""
    if json_text is None:
        return "(not set)"
    try:
        value = json.loads(json_text)
    except (ValueError, RecursionError):  # It is a remark, such as that the value is masked.
        return escape_invisible(json_text)
    if json_text != json.dumps(value, ensure_ascii=False):  # Escapes tell lookalikes apart.
        return json_text
    is_one_line = isinstance(value, str) and "\n" not in value and value != "(not set)"
    return format_value(value) if is_one_line and "→" not in value else _format_beside_arrow(value)


def _format_beside_arrow(value: Any) -> str:
    return _quote(value).replace("\n", "\\n") if isinstance(value, str) else format_inline(value)


def _is_ambiguous(text: str) -> bool:
    return (
        text in _WORDS
        or bool(_NUMBER.fullmatch(text))
        or text != text.strip()
        or text.startswith(_OPENERS)
        or "\\u{" in text
        or escape_invisible(text) != text
    )


def _quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("”", "\\”")
    return f"“{escape_invisible(escaped)}”"
