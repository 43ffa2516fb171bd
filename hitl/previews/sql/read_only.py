"""Decides whether SQL is one query that only reads. Policy rules and previews share this check."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hitl.previews.sql.dialects import AmbiguousSql, Lexeme, LexemeKind, tokenizations
from hitl.previews.sql.safe_functions import (
    KEYWORDS,
    SAFE_BY_DIALECT,
    SAFE_IN_SOME_DIALECT,
    UNSAFE_AFTER_DOT,
)
from hitl.previews.sql.tokenizer import SqlParseError

if TYPE_CHECKING:
    from sqlglot import exp

_MAX_CHARS = 100_000
_MAX_RETRIED_CHARS = 20_000
_REPLACEMENTS = {"comment": " ", "string": "'$'", "quoted_name": " _quoted ", "placeholder": " 1 "}
_INFIX_KEYWORDS = {"join", "like", "ilike", "rlike", "regexp"}
_WRITE_VERBS = {"insert", "update", "delete", "merge"}

# These patterns are matched against the text that `_strip` returns.
_QUERY_START = re.compile(r"[\s(]*+(?:select|with|values)\b", re.IGNORECASE)
_SIDE_EFFECTS = re.compile(
    r""" ; | := | \.\s*+\# | \b (?: into | next \s+ value \s+ for | lock \s+ in
    | for \s+ (?: update | share | key | no ) ) \b""",
    re.VERBOSE | re.IGNORECASE,
)
_TSQL_SIDE_EFFECTS = re.compile(
    r"""\b (?: updlock | xlock | holdlock | tablockx? | serializable | repeatableread
    | use \b (?! \s+ (?: index | key | hint | plan ) \b ) ) \b""",
    re.VERBOSE | re.IGNORECASE,
)
# In SQL Server, `@name =` assigns to a variable, unless it stands in a condition.
_VARIABLE_EQUALS = re.compile(
    r"""(?P<compared> (?: \( | (?<![\w@\#$]) (?: where | and | or | not | on | when | having ) )
    \s*+ )? @ [\w\#$]++ \s*+ (?: [-+*/%&^|] \s*+ )? =""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class _Term:
    """A piece of SQL, such as a word or a symbol. A quoted name's `text` has no quotes.

    `start` is its offset in the SQL after comments and quoted parts have been replaced.
    """

    kind: LexemeKind
    text: str
    start: int

    @property
    def key(self) -> str:
        """A word or symbol in lower case, or "" for any other term."""
        if self.kind not in ("word", "symbol"):
            return ""
        # Only ASCII is lowered, because Python would turn the Kelvin sign into a k.
        return self.text.lower() if self.text.isascii() else self.text


def tables_read(text: str, dialect: str | None = None) -> list[str] | None:
    """Returns the tables that a read-only query reads, or None if the text might do anything else.

    With no dialect, the text must be read-only in every supported database.
    """
    # A driver may stop reading at a NUL, and so run something other than what was parsed.
    if len(text) > _MAX_CHARS or "\0" in text:
        return None
    # SQLite runs this pragma when it is named as a table, in any kind of quotes.
    if dialect in (None, "sqlite") and "pragma_optimize" in text.lower():
        return None
    try:
        # Every tokenization must be read-only, although only the first one's tables are returned.
        tables, *_ = [_tables(lexemes, dialect) for lexemes in tokenizations(text, dialect)]
    except (AmbiguousSql, SqlParseError):
        return None
    return tables


def _tables(lexemes: Sequence[Lexeme], dialect: str | None) -> list[str]:
    """Returns the tables that the query reads. Raises `SqlParseError` unless it only reads."""
    from sqlglot import exp

    stripped, terms = _strip(lexemes)
    if not _QUERY_START.match(stripped) or _has_side_effect(stripped, terms, dialect):
        raise SqlParseError
    tree = _parse(stripped, dialect)
    side_effects = exp.DML, exp.DDL, exp.Into, exp.Lock, exp.NextValueFor
    if not isinstance(tree, exp.Query | exp.Values) or tree.find(*side_effects):
        raise SqlParseError
    if _has_unknown_call(tree, terms, dialect):
        raise SqlParseError

    quoted = {term.start: term.text for term in terms if term.kind == "quoted_name"}

    def dotted_name(parts: Sequence["exp.Expr"]) -> str:
        names = (part for part in parts if isinstance(part, exp.Identifier))
        return ".".join(quoted.get(name.meta.get("start", -1), name.name) for name in names)

    ctes = {dotted_name([cte.args["alias"].this]) for cte in tree.find_all(exp.CTE)}
    tables = dict.fromkeys(dotted_name(table.parts) for table in tree.find_all(exp.Table))
    return [table for table in tables if table and table not in ctes]


def _strip(lexemes: Sequence[Lexeme]) -> tuple[str, list[_Term]]:
    """Returns the SQL with placeholders for comments and quoted parts, and a list of its tokens.

    The placeholders keep sqlglot from disagreeing with the database on where those parts end.
    """
    code = [index for index, lexeme in enumerate(lexemes) if lexeme.is_code and lexeme.text != ";"]
    parts, terms, length = [""], [], 0
    for lexeme in lexemes[code[0] : code[-1] + 1] if code else ():
        kind, text = lexeme
        part = _REPLACEMENTS.get(kind, text)
        if kind == "string" and parts[-1].lower() in ("b", "x"):  # x'1F' must hold digits.
            part = "'10'"
        if part == parts[-1] == "-":  # To MySQL, 1--1 is a subtraction.
            parts.append(" ")
            length += 1
        if kind == "quoted_name":
            terms.append(_Term(kind, text[1:-1].replace(text[-1] * 2, text[-1]), length + 1))
        elif lexeme.is_code:
            terms.append(_Term(kind, text, length))
        parts.append(part)
        length += len(part)
    return "".join(parts), terms


def _has_side_effect(stripped: str, terms: Sequence[_Term], dialect: str | None) -> bool:
    """Returns whether the text has a write, a lock, an assignment or a second statement."""
    if dialect in (None, "tsql") and (
        _TSQL_SIDE_EFFECTS.search(stripped)
        or any(not match["compared"] for match in _VARIABLE_EQUALS.finditer(stripped))
    ):
        return True
    return bool(_SIDE_EFFECTS.search(stripped)) or any(
        term.key in _WRITE_VERBS
        and before.key not in (".", "as")
        and (term.key, after.key) != ("insert", "(")  # INSERT() is a string function in MySQL.
        for _, before, term, after in _with_neighbours(terms)
    )


def _parse(stripped: str, dialect: str | None) -> "exp.Expr":
    """Parses the text in the given dialect, or else in the first dialect that accepts it."""
    from hitl.previews.sql.parser import parse_stripped

    # Each parser that fails takes time, so only one is tried on long text.
    candidates = SAFE_BY_DIALECT if len(stripped) <= _MAX_RETRIED_CHARS else ["postgres"]
    for candidate in [dialect] if dialect else candidates:
        with suppress(SqlParseError):
            return parse_stripped(stripped, candidate)
    raise SqlParseError


def _has_unknown_call(tree: "exp.Expr", terms: Sequence[_Term], dialect: str | None) -> bool:
    """Returns whether the query may call a function that is not known to be safe.

    Any name before an opening bracket counts as a call, unless it is a keyword or a table alias.
    """
    from sqlglot import exp

    safe = SAFE_BY_DIALECT[dialect] if dialect else SAFE_IN_SOME_DIALECT
    if any(call.name.lower() not in safe for call in tree.find_all(exp.Anonymous)):
        return True
    # After a #, MySQL skips the rest of the line, and may find a call where the parser has a name.
    trusts_names = bool(dialect) or not any(term.key == "#" for term in terms)
    tables, aliases = (
        {node.this.meta.get("start") for node in nodes if isinstance(node.this, exp.Identifier)}
        for nodes in (tree.find_all(exp.Table), tree.find_all(exp.TableAlias))
    )
    names = {node.meta.get("start") for node in tree.find_all(exp.Identifier)}
    for earlier, before, term, after in _with_neighbours(terms):
        is_qualified = before.key == "."
        if trusts_names and term.start in (aliases if after.key == "(" else tables):
            continue
        if after.key != "(":
            if is_qualified and UNSAFE_AFTER_DOT.fullmatch(term.text.lower()):
                return True
        elif term.kind in ("quoted_name", "string") or term.key.startswith("]"):
            return True
        elif term.kind == "word":
            # A function in a named schema is user-defined, even if it has a built-in's name.
            if is_qualified and (dialect, earlier.key) != ("postgres", "pg_catalog"):
                return True
            # In SQL Server and Oracle, my#lower is one name.
            if before.key in ("#", "@") and earlier.key != "@" and dialect in (None, "oracle"):
                return True
            # sqlglot takes `over(a)` for a name with an alias, where a database would call it.
            is_keyword = term.start not in names and _is_keyword(earlier, before, term)
            if term.key not in safe and not is_keyword:
                return True
    return False


def _is_keyword(earlier: _Term, before: _Term, term: _Term) -> bool:
    if term.key not in _INFIX_KEYWORDS:
        return term.key in KEYWORDS
    # sqlglot accepts an infix keyword with no left operand, where a database would call a function.
    left = earlier if before.key == "not" else before
    return left.key in (")", "]", "?") or (left.kind != "symbol" and left.key not in KEYWORDS)


def _with_neighbours(terms: Sequence[_Term]) -> Iterator[tuple[_Term, _Term, _Term, _Term]]:
    """Yields, for each term, the two terms before it, the term itself and the term after it."""
    padding = _Term("space", "", -1)
    padded = [padding, padding, *terms, padding]
    return zip(padded, padded[1:], padded[2:], padded[3:], strict=False)
