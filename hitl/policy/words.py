"""Tells whether a value occurs as a whole word in some text or JSON.

Only a fixed set of characters separates words. An unusual or invisible character therefore cannot
make part of a longer word count as a match.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hitl.text import is_too_deep

# After the ASCII ones come typographic quotes, the em dash, and Chinese and Japanese punctuation.
_BREAK = (
    r"""(?:[\s"`()\[\]{}<>|;\u201c-\u201e\xab\xbb\u2014"""
    r"\u3001\u3002\u300c-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f]"
    r"|(?<!\d),|,(?!\d)"  # 1,042 is one word, and so is o'brien.
    r"|(?<![^\W_])['\u2018\u2019]|['\u2018\u2019](?![^\W_]))"
)
_OPENING = r"[*#@$\u20ac\xa3\xa5]{0,3}\Z"
_LABEL = r"(?:[^\W\d]{1,30})?"
_WORD_START = re.compile(rf"{_BREAK}(?:{_LABEL}[:=])?{_OPENING}")
# `to=bob@example.com` is itself an address.
_ADDRESS_START = re.compile(rf"{_BREAK}(?:{_LABEL}:)?{_OPENING}")
_WORD_END = re.compile(rf"(?:['\u2019]s)?[.:!?*\u2026]{{0,5}}(?:{_BREAK}|\Z)")
_LONGEST_START = 36
# A pattern cannot see past the position where its search ends, so a comma is tested apart.
_INSIDE_WORD = re.compile(r"(?<=\d,)\d|(?<=[^\W_]['\u2018\u2019])[^\W_]")

_CUT = re.compile(r"(?:\n|\u2026 )\[cut[^\]\n]{0,60}\]")
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4})+|\\["\\/nrt]""")
# These signs, such as the one for kelvin, become ordinary letters in lower case.
_CASED = re.compile("[^\u0130\u2126\u212a\u212b]+")


class Words:
    """The texts, numbers and keys in a JSON value, prepared for searching in any letter case."""

    def __init__(self, content: Any) -> None:
        # The separator is a break, and no value can match across it, since values have no NUL.
        self._text = " \0 ".join(["", *map(_lower, _texts(content))])

    def has_word(self, value: str) -> bool:
        start_of_word = _ADDRESS_START if "@" in value else _WORD_START
        return any(
            _WORD_END.match(self._text, end)
            and not _INSIDE_WORD.match(self._text, start)
            and start_of_word.search(self._text, max(0, start - _LONGEST_START), start)
            for start, end in self._find(value)
        )

    def mentions(self, value: str) -> bool:
        """Returns whether the value occurs with no letter or digit next to it, as in a URL."""
        return any(self._find(value))

    def _find(self, value: str) -> Iterator[tuple[int, int]]:
        wanted = _lower(value)
        if wanted not in self._text or "\0" in wanted or not any(map(str.isalnum, wanted)):
            return
        pattern, position = re.compile(rf"(?<![^\W_]){re.escape(wanted)}(?![^\W_])"), 0
        while found := pattern.search(self._text, position):
            yield found.span()
            position = found.start() + 1


def as_word(value: Any) -> str | None:
    """Returns a text or a number as it is searched for, or None for any other value."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _texts(content: Any) -> Iterator[str]:
    if isinstance(content, dict):
        content = [*content, *content.values()]
    if isinstance(content, list):
        for item in content:
            yield from _texts(item)
    elif isinstance(content, str):
        yield from _spellings(content)
    elif word := as_word(content):
        yield word


def _spellings(text: str) -> Iterator[str]:
    """Yields a text as it stands, and with any JSON in it decoded."""
    # The word before a cut may have been longer, so it is joined to a character that is no break.
    text = _CUT.sub("\0", text)
    yield text
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            if not is_too_deep(parsed := json.loads(text)):
                yield from _texts(parsed)
                return
    if "\\" in text:
        yield _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)


def _lower(text: str) -> str:
    """Lowercases text. It avoids `casefold`, which would make `straße.de` equal `strasse.de`."""
    return text.lower() if text.isascii() else _CASED.sub(lambda run: run[0].lower(), text)
