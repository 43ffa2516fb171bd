"""Reads a statement's grouped tokens from left to right."""

import string
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from hitl.previews.sql.tokens import Token, spelled
from hitl.text import brief

_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NAME_BYTES = 63
_WRITTEN_CHARS = 130


class NotUnderstood(Exception):
    pass


@dataclass(frozen=True)
class Name:
    written: str
    parts: tuple[str, ...]
    """As PostgreSQL's catalog would hold them."""

    def __str__(self) -> str:
        return self.written


class Cursor:
    def __init__(self, tokens: Sequence[Token], at: int = 0) -> None:
        self._tokens, self._at = tokens, at

    def __bool__(self) -> bool:
        return self._at < len(self._tokens)

    @property
    def key(self) -> str:
        return self._tokens[self._at].key if self else ""

    def take(self, *phrases: str) -> str:
        """The first of these that comes next, or nothing."""
        for phrase in phrases:
            words = phrase.split()
            if [each.key for each in self._tokens[self._at : self._at + len(words)]] == words:
                self._at += len(words)
                return phrase
        return ""

    def next(self) -> Token:
        if not self:
            raise NotUnderstood
        self._at += 1
        return self._tokens[self._at - 1]

    def name(self) -> Name:
        tokens = [self.next()]
        while self.take("."):
            tokens.append(self.next())
        written = brief(".".join(each.text for each in tokens), _WRITTEN_CHARS)
        return Name(written, tuple(map(_identifier, tokens)))

    def names(self) -> list[Name]:
        """With commas between."""
        found: list[Name] = []
        while not found or self.take(","):
            self.take("ONLY")
            found.append(self.name())
            self.take("*", "(")
        return found

    def until(self, keys: Collection[str] = ()) -> Sequence[Token]:
        start = self._at
        while self and self.key not in keys:
            self._at += 1
        return self._tokens[start : self._at]

    def rest(self) -> str:
        return spelled(self.until())

    def parts(self, separator: str = ",") -> Iterator[Sequence[Token]]:
        while self:
            yield self.until({separator})
            self.take(separator)

    def end(self) -> None:
        if self:
            raise NotUnderstood


def _identifier(token: Token) -> str:
    if token.kind not in ("word", "name"):
        raise NotUnderstood
    is_bare = token.kind == "word"
    name = token.text.translate(_FOLD) if is_bare else token.text[1:-1].replace('""', '"')
    return name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
