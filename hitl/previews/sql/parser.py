"""Parses a query with sqlglot. That library is slow to import, so import this module lazily."""

import re
from functools import cache
from itertools import pairwise
from typing import ClassVar

from sqlglot import Dialect, exp
from sqlglot.parser import Parser

from hitl.previews.sql.tokenizer import RawStatement, SqlParseError, Token

# A string is replaced with a valid JSON path, because sqlglot would otherwise warn at each `->`.
_REPLACEMENTS = {"comment": " ", "string": "'$'", "dollar_string": "'$'"}
_MAX_MOVES_PER_TOKEN = 10
# Of sqlglot's parsers, only PostgreSQL's knows the placeholders `%s` and `%(name)s`.
_DRIVER_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?s\b")


def parse_statement(raw: RawStatement) -> exp.Expr:
    """Returns the syntax tree of a PostgreSQL statement, or raises `SqlParseError`."""
    # With strings and comments replaced, sqlglot cannot disagree on where they end.
    stripped = "".join(
        " " * bool(token.gap) + _replacement(token)
        for previous, token in pairwise([Token("symbol", ""), *raw.all_tokens])
        if token.key != ";" and not previous.kind == token.kind == "string"
    )
    return parse_stripped(stripped, "postgres")


def parse_stripped(stripped: str, dialect: str) -> exp.Expr:
    """Returns the syntax tree of SQL whose comments and strings have already been replaced.

    Positions in the tree are offsets into `stripped`. Raises `SqlParseError`.
    """
    if dialect != "postgres":
        stripped = _DRIVER_PLACEHOLDER.sub(lambda match: "1".center(len(match[0])), stripped)
    try:
        tokens = Dialect.get_or_raise(dialect).tokenize(stripped)
        parser = _parser_class(dialect)(dialect=dialect)
        # The parser is not given the source text, because it would quote that in its log.
        (tree,) = parser.parse(tokens, "")
    except Exception:
        raise SqlParseError from None
    if tree is None or tree.find(exp.Command):
        raise SqlParseError
    return tree


@cache
def _parser_class(dialect: str) -> type[Parser]:
    base = Dialect.get_or_raise(dialect).parser_class

    class BoundedParser(base):  # type: ignore[misc,valid-type]
        """Limits backtracking, which takes sqlglot hours on a few dozen nested arrays or joins."""

        # With no known functions, every call is parsed as `Anonymous` and keeps its written name.
        FUNCTIONS: ClassVar[dict[str, object]] = {}
        # sqlglot's JSON_OBJECTAGG takes the standard's `KEY: VALUE`, and not MySQL's plain list.
        FUNCTION_PARSERS: ClassVar[dict[str, object]] = {
            name: parse
            for name, parse in base.FUNCTION_PARSERS.items()
            if (dialect, name) != ("mysql", "JSON_OBJECTAGG")
        }
        moves = 0

        # sqlglot has no public hook for this. A test fails if these private names change.
        def _advance(self, times: int = 1) -> None:
            self.moves += 1
            if self.moves > _MAX_MOVES_PER_TOKEN * (len(self._tokens) + 1):
                raise SqlParseError
            super()._advance(times)

    return BoundedParser


def _replacement(token: Token) -> str:
    if token.text[0] == "`":
        return f'"{token.text[1:-1]}"'
    return _REPLACEMENTS.get(token.kind, token.text)
