"""Makes text and JSON from models, tools and people fit to store, send and show."""

import hashlib
import json
import math
import re
import unicodedata
from datetime import timedelta
from typing import Any

from hitl import limits
from hitl.errors import InvalidInput

_SURROGATE = re.compile("[\ud800-\udfff]")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# Python refuses to print or parse an integer of more than 4,300 digits.
_LARGEST_INTEGER_BITS = 14_000


def sendable(text: str) -> str:
    """Replaces lone surrogates, which UTF-8 cannot carry."""
    return _SURROGATE.sub("\ufffd", text)


def sendable_json(value: Any) -> Any:
    """Applies `sendable` throughout, and spells out the numbers that JSON cannot carry."""
    match value:
        case str():
            return sendable(value)
        case dict():
            return {sendable_json(key): sendable_json(item) for key, item in value.items()}
        case list():
            return [sendable_json(item) for item in value]
        case float() if not math.isfinite(value):
            return str(value)
        case int() if value.bit_length() > _LARGEST_INTEGER_BITS:
            return hex(value)
    return value


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def same_json(left: Any, right: Any) -> bool:
    """Unlike `==`, tells 1 from true."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


def digest_of(value: Any) -> str:
    """The same for equal JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.JSON_DEPTH):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return any(isinstance(item, dict | list) for item in level)


def cut(text: str, limit: int) -> str:
    """Keeps the first `limit` characters, and says how many more there were."""
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[cut: {len(text) - limit:,} of {len(text):,} characters left out]"


def brief(text: str, limit: int) -> str:
    """Like `cut`, for the middle of a sentence."""
    return text if len(text) <= limit else f"{text[:limit]}… [cut]"


def visible(text: str) -> str:
    """Spells out control and invisible characters, which could hide or reorder what is read."""
    return "".join(
        f"\\u{{{ord(char):x}}}"
        if char not in "\n\t" and unicodedata.category(char) in {"Cc", "Cf", "Cs", "Zl", "Zp"}
        else char
        for char in text
    )


def person(address: str) -> str:
    """One person is one address, however it was typed."""
    return address.strip().casefold()


def parse_duration(text: str) -> timedelta:
    found = _DURATION.fullmatch(text.strip().lower())
    if not found:
        raise InvalidInput(f"{text!r} is not a duration. Write it like 30s, 15m, 4h or 90d.")
    return timedelta(seconds=float(found[1]) * _UNIT_SECONDS[found[2]])
