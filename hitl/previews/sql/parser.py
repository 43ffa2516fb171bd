"""Has sqlglot parse a query. It is slow to import, so import this where it is used."""

import re
from functools import cache
from itertools import pairwise
from typing import ClassVar

from sqlglot import Dialect, exp
from sqlglot.parser import Parser

from hitl.previews.sql.tokenizer import RawStatement, SqlParseError, Token

# The stand-in for text is a valid JSON path, or sqlglot would log a warning at each `->`.
_BLANKS = {"comment": " ", "text": "'$'", "body": "'$'"}
_MOVES_A_TOKEN = 10
# A Python driver's placeholders, which only the parser for PostgreSQL knows.
_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?s\b")


def parse(written: RawStatement) -> exp.Expr:
    # With texts and comments blanked, sqlglot cannot disagree on where they end.
    bare = "".join(
        " " * bool(each.gap) + _blanked(each)
        for before, each in pairwise([Token("", ""), *written.flat])
        if each.key != ";" and not before.kind == each.kind == "text"
    )
    return _parse(bare, "postgres")


def parse_query(bare: str, dialect: str) -> exp.Expr:
    """`bare` has no comments, and stand-ins for what is quoted. Places in it are kept."""
    if dialect != "postgres":
        bare = _PLACEHOLDER.sub(lambda found: "1".center(len(found[0])), bare)
    return _parse(bare, dialect)


def _parse(bare: str, dialect: str) -> exp.Expr:
    try:
        tokens = Dialect.get_or_raise(dialect).tokenize(bare)
        parser = _parser(dialect)(dialect=dialect)
        # It gets no source, which it would quote in its log.
        (tree,) = parser.parse(tokens, "")
    except Exception:
        raise SqlParseError from None
    if tree is None or tree.find(exp.Command):
        raise SqlParseError
    return tree


@cache
def _parser(dialect: str) -> type[Parser]:
    base = Dialect.get_or_raise(dialect).parser_class

    class BoundedParser(base):  # type: ignore[misc,valid-type]
        """Left alone, sqlglot backtracks for hours on a few dozen nested arrays or joins."""

        # It knows the functions of dozens of databases. Now each call is `Anonymous`, as written.
        FUNCTIONS: ClassVar[dict[str, object]] = {}
        # It has the standard's KEY: VALUE, and not MySQL's plain list.
        FUNCTION_PARSERS: ClassVar[dict[str, object]] = {
            name: parse
            for name, parse in base.FUNCTION_PARSERS.items()
            if (dialect, name) != ("mysql", "JSON_OBJECTAGG")
        }
        moves = 0

        def _advance(self, times: int = 1) -> None:
            self.moves += 1
            if self.moves > _MOVES_A_TOKEN * (len(self._tokens) + 1):
                raise SqlParseError
            super()._advance(times)

    return BoundedParser


def _blanked(token: Token) -> str:
    return f'"{token.text[1:-1]}"' if token.text[0] == "`" else _BLANKS.get(token.kind, token.text)
