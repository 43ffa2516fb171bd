"""Hides `sensitive` params, and their echoes in other text."""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, TypeVar, cast

T = TypeVar("T")

MASK = "••••••"

# Anything shorter would turn up by chance, and its mask would give it away.
SHORTEST_ECHO = 6
_CUT = re.compile(r"(?:\n|… )\[cut")


def hide(params: dict[str, Any], sensitive: Collection[str]) -> dict[str, Any]:
    """The other params stay whole, or a model could hide part of one by calling it a secret."""
    return {name: MASK if name in sensitive else value for name, value in params.items()}


def secrets_in(params: Any, sensitive: Collection[str]) -> list[str]:
    """The texts to look for elsewhere."""
    given = params if isinstance(params, dict) else {}
    return list(_texts([given[name] for name in sensitive if name in given]))


def scrub(value: T, secrets: Collection[str], *, sparing: Collection[str] = ()) -> T:
    """Masks the secrets throughout text or JSON, except inside a whole text of `sparing`."""
    if not secrets or value is None:
        return value
    return cast(T, _scrub(value, _all_spellings(tuple(secrets)), sparing))


def scrub_beside(
    value: T, secrets: Collection[str], params: dict[str, Any], sensitive: Collection[str]
) -> T:
    """For a preview: it may quote the other params whole, and name a sensitive one as a key."""
    others = list(_texts([each for name, each in params.items() if name not in sensitive]))
    return scrub(cast(T, _hide_keys(value, sensitive)), secrets, sparing=others)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif len(str(value).strip()) >= SHORTEST_ECHO:
        yield str(value).strip()


@lru_cache(maxsize=8)  # One read masks many values with the same secrets.
def _all_spellings(secrets: tuple[str, ...]) -> set[str]:
    return {each for secret in secrets for each in _spellings(secret)}


def _spellings(secret: str) -> set[str]:
    """As it is, and on one line, and as JSON or an exception would quote it."""
    quoted = json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)
    return {secret, " ".join(secret.split()), *(each[1:-1] for each in quoted)}


def _hide_keys(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, dict):
        return hide({key: _hide_keys(item, names) for key, item in value.items()}, names)
    return [_hide_keys(item, names) for item in value] if isinstance(value, list) else value


def _scrub(value: Any, secrets: set[str], sparing: Collection[str]) -> Any:
    match value:
        case str():
            return _scrub_text(value, secrets, sparing)
        case list():
            return [_scrub(item, secrets, sparing) for item in value]
        case dict():
            scrubbed: dict[str, Any] = {}
            for key, item in value.items():
                key = _scrub(key, secrets, sparing)
                while key in scrubbed:  # Two secret keys must stay two entries.
                    key += MASK[0]
                scrubbed[key] = _scrub(item, secrets, sparing)
            return scrubbed
        case int() | float() if _scrub_text(str(value), secrets, sparing) != str(value):
            return MASK
    return value


def _scrub_text(text: str, secrets: set[str], sparing: Collection[str]) -> str:
    hidden = bytearray(len(text))
    for secret in filter(text.__contains__, secrets):
        _mark(hidden, _spans(text, secret), 1)
    for secret in secrets if _CUT.search(text) else ():
        _mark(hidden, _spans_cut_short(text, secret), 1)
    if not any(hidden):
        return text
    for spared in sparing:
        if any(secret in spared for secret in secrets):
            _mark(hidden, _spans(text, spared), 0)
    return "".join(
        MASK if hidden[run.start()] else text[run.start() : run.end()]
        for run in re.finditer(b"\0+|\1+", hidden)
    )


def _mark(hidden: bytearray, spans: Iterator[tuple[int, int]], flag: int) -> None:
    for start, end in spans:
        hidden[start:end] = bytes([flag]) * (end - start)


def _spans(text: str, part: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(part, end)) >= 0:
        end = start + len(part)
        yield start, end


def _spans_cut_short(text: str, secret: str) -> Iterator[tuple[int, int]]:
    """Long text is cut before it is stored, perhaps in the middle of a secret."""
    for mark in _CUT.finditer(text):
        end = mark.start()
        for start, _ in _spans(text[:end], secret[:SHORTEST_ECHO]):
            if end - start <= len(secret) and secret.startswith(text[start:end]):
                yield start, end
