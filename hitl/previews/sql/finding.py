"""Tells the params that are SQL from those that only begin like it: "Drop me a line"."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hitl.masks import MASK
from hitl.previews.model import Statement
from hitl.previews.names import words_of
from hitl.previews.sql.cursor import Cursor
from hitl.previews.sql.reading import Reading, read
from hitl.previews.sql.tokens import Budget

_SURELY = re.compile(r"(?:.* )?(?:sql|ddl|dml)(?: (?:query|statements?|text|script))?")
_LIKELY = re.compile(r"(?:.* )?(?:query|queries|statements?|stmt|migrations?|script|up|down)")
_OPENING = re.compile(
    r"""(?: [\s(;]++ | --[^\n\r]*+ | /\*.*?\*/ )*+
    ( select | with | insert | update | delete | merge | create | alter | drop | truncate | grant
    | revoke | begin | start | commit | set | do | explain | copy | call | lock | comment ) \b""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_SHAPE = re.compile(
    r"""(?: EXPLAIN \ (?: ANALYZE \ )? )? \(* (?:
      SELECT \b .* (?: \bFROM\b | \( | \d$ ) | WITH \b .* \bAS \b .* \(
    | (?: INSERT | MERGE ) \ INTO\b
    | UPDATE \b .* \bSET\b .* = | DELETE \ FROM\b | TRUNCATE\b | DO \ (?: \$ | ' | LANGUAGE )
    | (?: GRANT | REVOKE ) \b .* \bON\b | COPY \b .* \b (?: FROM | TO ) \b | CALL \ [\w.]+ \(
    | (?: CREATE | ALTER | DROP ) \ (?: \w+ \ ){0,3} (?: TABLE | INDEX | VIEW | SCHEMA | DATABASE
      | SEQUENCE | TYPE | FUNCTION | TRIGGER | EXTENSION | ROLE | USER | POLICY | OWNED ) \b )""",
    re.VERBOSE | re.DOTALL,
)
_PROSE = {"THE", "AN", "YOU", "YOUR", "MY", "ME", "OUR", "THIS", "THESE", "PLEASE", "IT", "THAT"}
_PUNCTUATION = re.compile(r"[;*=_]|\w\(")
_SHAPE_CHARS = 200


def statements_in(params: dict[str, Any]) -> Iterator[Statement]:
    budget = Budget()
    for name, value in params.items():
        words = " ".join(words_of(name))
        is_sure = _SURELY.fullmatch(words)
        for text in value if isinstance(value, list) else [value]:
            if not isinstance(text, str) or text == MASK:
                continue
            if is_sure or _OPENING.match(text):
                readings = list(read(text, budget))
                is_likely = bool(_LIKELY.fullmatch(words))
                if is_sure or any(_is_sql(each, is_likely) for each in readings):
                    yield from _statements(readings)


def _statements(readings: list[Reading]) -> list[Statement]:
    """A last comment, or a stray semicolon, is shown with the statement before it."""
    found: list[Statement] = []
    for each in readings:
        if found and not (each.steps or each.trouble):
            found[-1] = replace(found[-1], text=f"{found[-1].text}\n{each.statement.text}")
        else:
            found.append(each.statement)
    return found


def _is_sql(reading: Reading, is_likely: bool) -> bool:
    """Prose can parse, as "Select one from the list" does, so it takes two signs of four."""
    tokens, text = reading.written.tokens, reading.written.text
    bare = Cursor(tokens).rest() or text
    opening = bare[:_SHAPE_CHARS].upper()
    # A long list of columns may stand before the word that gives it its shape.
    if len(bare) > _SHAPE_CHARS and any(each.key == "FROM" for each in tokens):
        opening += " FROM"
    if not _SHAPE.match(opening):
        return False
    has_prose = any(each.key in _PROSE for each in tokens)
    is_punctuated = bool(_PUNCTUATION.search(text))
    if has_prose and not is_punctuated and not any(each.warning for each in reading.steps):
        return False
    is_terse = not (has_prose or bare.partition(" ")[0].istitle())
    return sum([is_likely, not reading.trouble, is_terse, is_punctuated]) >= 2
