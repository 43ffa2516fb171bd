"""Formats a statement by changing the white space between its tokens, and nothing else."""

from dataclasses import dataclass
from typing import Literal

from hitl.previews.sql.tokenizer import Token

_INDENT = "  "
_QUERIES = {"SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "MERGE"}
_JOINS = {"LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL", "JOIN"}
_CLAUSES = {
    *(_QUERIES - {"WITH"}),
    *_JOINS,
    *("FROM", "WHERE", "SET", "VALUES", "GROUP", "ORDER", "HAVING", "LIMIT", "RETURNING"),
    *("UNION", "INTERSECT", "EXCEPT"),
}
# A clause keyword starts no new line after one of these, as in `DELETE FROM` or `FOR UPDATE`.
_NO_BREAK_AFTER = {*_JOINS, "OUTER", "DELETE", "DISTINCT", "FOR", "DO", "ON", "THEN", "WITHIN", "."}
_ALTER_ACTIONS = {"ADD", "DROP", "ALTER", "RENAME"}


@dataclass
class _Level:
    """The formatter's state for the whole statement, or for one pair of parentheses."""

    kind: Literal["query", "alter", "columns", "inline"]
    depth: int
    clause: str = ""
    in_between: bool = False


def format_statement(tokens: list[Token]) -> str:
    """Returns the statement with each clause, column or ALTER action on a line of its own."""
    keys = [token.key for token in tokens if token.kind != "comment"]
    top = _Level("alter" if keys[:2] == ["ALTER", "TABLE"] else "inline", 0)
    if _QUERIES.intersection(keys[:1]) or (keys[:1] == ["CREATE"] and "SELECT" in keys):
        top.kind = "query"
    expects_columns = keys[:1] == ["CREATE"] and "TABLE" in keys[:4] and top.kind != "query"
    is_merge = "MERGE" in keys
    levels, parts = [top], [tokens[0].text]
    for before, token, after in zip(tokens, tokens[1:], [*tokens[2:], tokens[-1]], strict=False):
        depth = None
        if before.key == "(":
            outer = levels[-1].depth
            if expects_columns or token.key in _QUERIES:
                depth = outer + 1
                levels.append(_Level("columns" if expects_columns else "query", depth))
            else:
                levels.append(_Level("inline", outer))
            expects_columns = False
        if token.key == ")":
            closed = levels.pop()
            depth = None if closed.kind == "inline" else closed.depth - 1
        elif token.key == "WHEN" and is_merge and after.key in ("MATCHED", "NOT"):
            depth = levels[-1].depth
        elif depth is None and not (token.key in ("LEFT", "RIGHT") and after.key == "("):
            depth = _advance_level(levels[-1], before, token)
        parts += [_whitespace(before, token, depth, levels[-1].depth), token.text]
    return "".join(parts)


def _advance_level(level: _Level, before: Token, token: Token) -> int | None:
    """Returns the indent for an SQL token that starts a new line, or None for any other token.

    It also updates `level`, which tracks the current clause within one pair of parentheses.
    """
    if level.kind == "columns":
        return level.depth if before.key == "," else None
    if level.kind == "alter":
        if before.key == "," or (token.key in _ALTER_ACTIONS and level.clause == "TABLE"):
            level.clause = ","
            return 1
        level.clause = level.clause or ("TABLE" if token.key == "TABLE" else "")
    if level.kind != "query":
        return None
    if token.key in _CLAUSES and before.key not in _NO_BREAK_AFTER:
        level.clause = token.key
        return level.depth
    if token.key == "BETWEEN":
        level.in_between = True
    elif token.key == "AND" and level.in_between:
        level.in_between = False
    elif (token.key in ("AND", "OR") and level.clause in ("WHERE", "HAVING")) or (
        before.key == "," and level.clause in ("SET", "VALUES")
    ):
        return level.depth + 1
    return None


def _whitespace(before: Token, token: Token, depth: int | None, level_depth: int) -> str:
    """Returns the white space to put between two tokens, without changing what they mean."""
    has_newline = "\n" in token.gap or "\r" in token.gap
    # A newline must stay where it ends a comment, or joins two string literals into one.
    joins_strings = before.kind == token.kind == "string"
    if has_newline and (joins_strings or "comment" in (before.kind, token.kind)):
        return "\n" + _INDENT * (level_depth if depth is None else depth)
    # Tokens that touch may be one token to the database, like `>=` or `:limit`.
    may_break = token.gap or before.key in ("(", ")", ",") or token.key == ")"
    if depth is not None and may_break and token.kind != "comment":
        return "\n" + _INDENT * depth
    return " " * bool(token.gap)
