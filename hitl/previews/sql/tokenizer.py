"""Splits SQL as PostgreSQL would, keeping every token's own spelling.

sqlglot's tokens cannot serve: it unescapes text, and ends some quotes and comments elsewhere.

JOINED: Reads a statement's grouped tokens from left to right.
"""

import re
import string
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from hitl.text import shorten

MOST_TOKENS = 20_000
MOST_STATEMENTS = 200
_DEEPEST = 24

TOO_LONG = "is too long to be summarised"
UNPARSED = "could not be parsed"
AMBIGUOUS = "is text that databases read differently"

SPACE = " \t\n\r\f"
_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(
    rf"""(?P<gap> [\ \t\n\r\f]*+ ) (?:
      (?P<comment> --[^\n\r]*+ | /\* .*? \*/ )
    | (?P<text> [eE]' (?: [^'\\] | \\. | '' )*+ ' | (?: [bBnNxX] | [uU]& )? (?: '[^']*+' )++ )
    | (?P<body> (?P<tag> \$ (?: [{_LETTER}] [{_LETTER}0-9]*+ )? \$ ) .*? (?P=tag) )
    | (?P<name> (?: "[^"]*+" )++ | `[^`]*+` )
    | (?P<unclosed> (?: /\* | ['"`] | \$ (?: [{_LETTER}] [{_LETTER}0-9]*+ )? \$ ) .*+ )
    | (?P<word> [{_LETTER}] [{_LETTER}0-9$]*+ )
    | (?P<number> \$? [0-9]++ (?: \.[0-9]*+ )? (?: [eE][-+]?[0-9]++ )? )
    | (?P<sign> . ) )""",
    re.VERBOSE | re.DOTALL,
)
# Where MySQL, or a setting of PostgreSQL's, would run what is inert here, or the reverse.
_DOUBTFUL = {
    "comment": re.compile(r"^/\*M?!|^/\*.*/\*|^--[^ \t].*;", re.DOTALL),
    "text": re.compile(r"^(?![eE]).*(?<!\\)(?:\\\\)*+\\'", re.DOTALL),
    "name": re.compile(r"""\\"|^`.*(?:[;'"$]|--|/\*)""", re.DOTALL),
}
_HASH_COMMENT = re.compile(r"#(?![>-])")
_CLOSERS = {"(": ")", "[": "]"}


@dataclass(frozen=True, slots=True)
class Token:
    kind: str
    text: str
    gap: str = ""
    """The white space before it."""
    key: str = ""
    """What to match it by: a bare word in capitals, a sign, or a group's opening bracket."""
    inner: tuple["Token", ...] = ()
    """What is between a group's brackets."""


@dataclass
class RawStatement:
    """One statement."""

    text: str = ""
    flat: list[Token] = field(default_factory=list)
    """Every token, with the comments and the semicolon."""
    tokens: tuple[Token, ...] = ()
    """Those that mean something, grouped by their brackets."""
    trouble: str | None = None


@dataclass
class ParseBudget:
    """What is left for one call's params, however many they are."""

    tokens: int = MOST_TOKENS
    statements: int = MOST_STATEMENTS
    parsed_tokens: int = 5_000


def split_statements(sql: str, budget: ParseBudget) -> Iterator[RawStatement]:
    """Together they hold all of the text."""
    sql = sql.rstrip(SPACE)
    start, each = 0, RawStatement()
    for found in _TOKEN.finditer(sql):
        if budget.tokens <= 0 or budget.statements <= 0:
            yield RawStatement(sql[start:].lstrip(SPACE), trouble=TOO_LONG)
            return
        budget.tokens -= 1
        kind = found.lastgroup or ""
        text = found[kind]
        is_keyword = kind == "sign" or (kind == "word" and text.isascii())
        each.flat.append(Token(kind, text, found["gap"], text.upper() if is_keyword else ""))
        each.trouble = each.trouble or _trouble(sql, found, kind)
        if text == ";" or found.end() == len(sql):
            budget.statements -= 1
            each.text = sql[start : found.end()].lstrip(SPACE)
            _group(each)
            yield each
            start, each = found.end(), RawStatement()


def _trouble(sql: str, found: re.Match[str], kind: str) -> str | None:
    text = found[kind]
    if kind == "unclosed" or "\0" in text:
        return UNPARSED
    following = sql[found.end() : found.end() + 2]
    if (
        (kind in _DOUBTFUL and _DOUBTFUL[kind].search(text))
        or (text.startswith("--") and following.startswith("\r") and following != "\r\n")
        or _HASH_COMMENT.match(sql, found.start(kind))
    ):
        return AMBIGUOUS
    return None


def _group(written: RawStatement) -> None:
    levels: list[tuple[Token, list[Token]]] = [(Token("sign", ""), [])]

    def close(closer: str) -> None:
        opener, inner = levels.pop()
        text = f"{opener.text}{join_tokens(inner)}{closer}"
        levels[-1][1].append(Token("group", text, opener.gap, opener.key, tuple(inner)))

    for before, token in pairwise([levels[0][0], *written.flat]):
        if before.kind == "comment":
            token = replace(token, gap=" ")
        if token.key in _CLOSERS and len(levels) <= _DEEPEST:
            levels.append((token, []))
        elif token.key == _CLOSERS.get(levels[-1][0].key):
            close(token.text)
        elif token.key in ("(", "[", ")", "]"):
            written.trouble = written.trouble or UNPARSED
        elif token.kind != "comment" and token.key != ";":
            levels[-1][1].append(token)
    while len(levels) > 1:
        written.trouble = written.trouble or UNPARSED
        close("")
    written.tokens = tuple(levels[0][1])


def join_tokens(tokens: Sequence[Token]) -> str:
    """On one line, for a summary."""
    return "".join(" " * bool(each.gap) + each.text for each in tokens).lstrip(" ")


_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NAME_BYTES = 63
_WRITTEN_CHARS = 130


class SqlParseError(Exception):
    pass


@dataclass(frozen=True)
class QualifiedName:
    written: str
    parts: tuple[str, ...]
    """As PostgreSQL's catalog would hold them."""

    def __str__(self) -> str:
        return self.written


class TokenCursor:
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
            raise SqlParseError
        self._at += 1
        return self._tokens[self._at - 1]

    def name(self) -> QualifiedName:
        tokens = [self.next()]
        while self.take("."):
            tokens.append(self.next())
        written = shorten(".".join(each.text for each in tokens), _WRITTEN_CHARS)
        return QualifiedName(written, tuple(map(_identifier, tokens)))

    def names(self) -> list[QualifiedName]:
        """With commas between."""
        found: list[QualifiedName] = []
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
        return join_tokens(self.until())

    def parts(self, separator: str = ",") -> Iterator[Sequence[Token]]:
        while self:
            yield self.until({separator})
            self.take(separator)

    def end(self) -> None:
        if self:
            raise SqlParseError


def _identifier(token: Token) -> str:
    if token.kind not in ("word", "name"):
        raise SqlParseError
    is_bare = token.kind == "word"
    name = token.text.translate(_FOLD) if is_bare else token.text[1:-1].replace('""', '"')
    return name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
