"""Has sqlglot parse a query. It is slow to import, so import this where it is used."""

from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.parsers.postgres import PostgresParser

from hitl.previews.sql.cursor import NotUnderstood
from hitl.previews.sql.tokens import Token, Written

_POSTGRES = Dialect.get_or_raise("postgres")
_BLANKS = {"comment": " ", "text": "'1'", "body": "'1'"}
_MOVES_A_TOKEN = 10


class _Parser(PostgresParser):
    """Left alone, it backtracks for hours on a few dozen nested arrays or joins."""

    moves = 0

    def _advance(self, times: int = 1) -> None:
        self.moves -= 1
        if self.moves < 0:
            raise NotUnderstood
        super()._advance(times)


def parse(written: Written) -> exp.Expr:
    # With texts and comments blanked, sqlglot cannot disagree on where they end.
    bare = "".join(
        " " * bool(each.gap) + _blanked(each)
        for before, each in pairwise([Token("", ""), *written.flat])
        if each.key != ";" and not before.kind == each.kind == "text"
    )
    parser = _Parser(dialect=_POSTGRES)
    parser.moves = _MOVES_A_TOKEN * len(written.flat)
    try:
        # It gets no source, which it would quote in its log.
        (tree,) = parser.parse(_POSTGRES.tokenize(bare), "")
    except Exception:
        raise NotUnderstood from None
    if tree is None or tree.find(exp.Command):
        raise NotUnderstood
    return tree


def _blanked(token: Token) -> str:
    return f'"{token.text[1:-1]}"' if token.text[0] == "`" else _BLANKS.get(token.kind, token.text)
