"""Tells a query that only reads from SQL that might do more. Rules and cards both ask here."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hitl.previews.sql.dialects import AmbiguousSql, Lexeme, tokenizations
from hitl.previews.sql.safe_functions import (
    CALLED_AFTER_A_DOT,
    KEYWORDS,
    SAFE_BY_DIALECT,
    SAFE_IN_SOME_DIALECT,
)
from hitl.previews.sql.tokenizer import SqlParseError

if TYPE_CHECKING:
    from sqlglot import exp

MAX_LENGTH = 100_000

_MOST_RETRIED_CHARS = 20_000
_QUOTED = "_quoted"
_BLANKS = {"comment": " ", "text": "'$'", "name": f" {_QUOTED} ", "placeholder": " 1 "}

# These are matched against text with no comments, and with stand-ins for what is quoted.
_OPENING = re.compile(r"[\s(]*+(?:select|with|values)\b", re.IGNORECASE)
_EFFECTS = re.compile(
    r""" ; | := | \.\s*+\# | \b (?: into | next \s+ value \s+ for | lock \s+ in
    | for \s+ (?: update | share | key | no ) ) \b""",
    re.VERBOSE | re.IGNORECASE,
)
_TSQL_EFFECTS = re.compile(
    r"""\b (?: updlock | xlock | holdlock | tablockx? | serializable | repeatableread
    | use \b (?! \s+ (?: index | key | hint | plan ) \b ) ) \b""",
    re.VERBOSE | re.IGNORECASE,
)
_VARIABLE_EQUALS = re.compile(
    r"""(?P<compared> (?: \( | (?<![\w@\#$]) (?: where | and | or | not | on | when | having ) )
    \s*+ )? @ [\w\#$]++ \s*+ (?: [-+*/%&^|] \s*+ )? =""",
    re.VERBOSE | re.IGNORECASE,
)
_INFIX = {"join", "like", "ilike", "rlike", "regexp"}
_VERBS = {"insert", "update", "delete", "merge"}


@dataclass(frozen=True, slots=True)
class _Token:
    kind: str
    text: str
    """As written, but a name has lost its quotes."""
    start: int
    """Its place in the text that is parsed."""

    @property
    def key(self) -> str:
        """Only ASCII is folded: to Python, the Kelvin sign is a capital k."""
        if self.kind not in ("word", "sign"):
            return ""
        return self.text.lower() if self.text.isascii() else self.text


def tables_read(text: str, dialect: str | None = None) -> list[str] | None:
    """The tables of one query that shows no way to change anything. None for any other text.

    With no dialect, the text must be harmless however any of the databases would read it.
    """
    # A driver may stop reading at a NUL, and so run something other than what was parsed.
    if len(text) > MAX_LENGTH or "\0" in text:
        return None
    # SQLite runs this pragma when it is named as a table, in any kind of quotes.
    if dialect in (None, "sqlite") and "pragma_optimize" in text.lower():
        return None
    try:
        usual, *_ = [_tables(pieces, dialect) for pieces in tokenizations(text, dialect)]
    except (AmbiguousSql, SqlParseError):
        return None
    return usual


def _tables(pieces: Sequence[Lexeme], dialect: str | None) -> list[str]:
    from sqlglot import exp

    bare, tokens = _blanked(pieces)
    if not _OPENING.match(bare) or _has_effect(bare, tokens, dialect):
        raise SqlParseError
    tree = _parsed(bare, dialect)
    effects = exp.DML, exp.DDL, exp.Into, exp.Lock, exp.NextValueFor
    if not isinstance(tree, exp.Query | exp.Values) or tree.find(*effects):
        raise SqlParseError
    if _has_unknown_call(tree, tokens, dialect):
        raise SqlParseError

    written = {each.start: each.text for each in tokens if each.kind == "name"}

    def name(parts: Sequence["exp.Expr"]) -> str:
        names = (each for each in parts if isinstance(each, exp.Identifier))
        return ".".join(written.get(each.meta.get("start", -1), each.name) for each in names)

    own = {name([each.args["alias"].this]) for each in tree.find_all(exp.CTE)}
    found = dict.fromkeys(name(each.parts) for each in tree.find_all(exp.Table))
    return [each for each in found if each and each not in own]


def _blanked(pieces: Sequence[Lexeme]) -> tuple[str, list[_Token]]:
    """With nothing quoted and no comments left, the parser cannot disagree on where they end."""
    meaningful = [n for n, each in enumerate(pieces) if each.kind not in ("comment", "space")]
    inner = [n for n in meaningful if pieces[n].text != ";"]
    parts, tokens, length = [""], [], 0
    for kind, text in pieces[inner[0] : inner[-1] + 1] if inner else ():
        part = _BLANKS.get(kind, text)
        if kind == "text" and parts[-1].lower() in ("b", "x"):  # Bits or bytes, as in x'1F'.
            part = "'10'"
        if part == parts[-1] == "-":  # To MySQL, 1--1 is a subtraction.
            parts.append(" ")
            length += 1
        if kind == "name":
            tokens.append(_Token(kind, text[1:-1].replace(text[-1] * 2, text[-1]), length + 1))
        elif kind not in ("comment", "space"):
            tokens.append(_Token(kind, text, length))
        parts.append(part)
        length += len(part)
    return "".join(parts), tokens


def _has_effect(bare: str, tokens: Sequence[_Token], dialect: str | None) -> bool:
    if dialect in (None, "tsql") and (
        _TSQL_EFFECTS.search(bare)
        or any(not each["compared"] for each in _VARIABLE_EQUALS.finditer(bare))
    ):
        return True
    return bool(_EFFECTS.search(bare)) or any(
        token.key in _VERBS
        and before.key not in (".", "as")
        and (token.key, after.key) != ("insert", "(")  # A function of MySQL's.
        for _, before, token, after in _in_context(tokens)
    )


def _parsed(bare: str, dialect: str | None) -> "exp.Expr":
    from hitl.previews.sql.parser import parse_query

    # Each parser that fails takes time, so long text gets only one.
    usual = SAFE_BY_DIALECT if len(bare) <= _MOST_RETRIED_CHARS else ["postgres"]
    for each in [dialect] if dialect else usual:
        with suppress(SqlParseError):
            return parse_query(bare, each)
    raise SqlParseError


def _has_unknown_call(tree: "exp.Expr", tokens: Sequence[_Token], dialect: str | None) -> bool:
    """Whatever stands before a bracket is a call, unless it is known to be something else."""
    from sqlglot import exp

    harmless = SAFE_BY_DIALECT[dialect] if dialect else SAFE_IN_SOME_DIALECT
    if any(each.name.lower() not in harmless for each in tree.find_all(exp.Anonymous)):
        return True
    # After a #, MySQL skips the rest of the line, and may find a call where the parser has a name.
    trusts_names = bool(dialect) or not any(each.key == "#" for each in tokens)
    tables, aliases = (
        {each.this.meta.get("start") for each in found if isinstance(each.this, exp.Identifier)}
        for found in (tree.find_all(exp.Table), tree.find_all(exp.TableAlias))
    )
    names = {each.meta.get("start") for each in tree.find_all(exp.Identifier)}
    for earlier, before, token, after in _in_context(tokens):
        is_qualified = before.key == "."
        if trusts_names and token.start in (aliases if after.key == "(" else tables):
            continue
        if after.key != "(":
            if is_qualified and CALLED_AFTER_A_DOT.fullmatch(token.text.lower()):
                return True
        elif token.kind in ("name", "text") or token.key.startswith("]"):
            return True
        elif token.kind == "word":
            # In a named schema it is the user's own, even if it has a well-known name.
            if is_qualified and (dialect, earlier.key) != ("postgres", "pg_catalog"):
                return True
            # In SQL Server and Oracle, my#lower is one name.
            if before.key in ("#", "@") and earlier.key != "@" and dialect in (None, "oracle"):
                return True
            # sqlglot takes `over(a)` for a name with an alias, where a database would call it.
            is_keyword = token.start not in names and _is_keyword(earlier, before, token)
            if token.key not in harmless and not is_keyword:
                return True
    return False


def _is_keyword(earlier: _Token, before: _Token, token: _Token) -> bool:
    if token.key not in _INFIX:
        return token.key in KEYWORDS
    # sqlglot does not insist on anything to the left of these.
    left = earlier if before.key == "not" else before
    return left.key in (")", "]", "?") or (left.kind != "sign" and left.key not in KEYWORDS)


def _in_context(tokens: Sequence[_Token]) -> Iterator[tuple[_Token, _Token, _Token, _Token]]:
    """Each token is third, between the two before it and the one after."""
    edge = _Token("", "", -1)
    padded = [edge, edge, *tokens, edge]
    return zip(padded, padded[1:], padded[2:], padded[3:], strict=False)
