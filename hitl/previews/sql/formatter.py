"""Lays a statement out by changing the white space between its tokens, and nothing else."""

from dataclasses import dataclass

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
_GO_ON = {*_JOINS, "OUTER", "DELETE", "DISTINCT", "FOR", "DO", "ON", "THEN", "WITHIN", "."}
"""After one of these, a clause's word starts no clause."""
_ACTIONS = {"ADD", "DROP", "ALTER", "RENAME"}


@dataclass
class _Level:
    kind: str
    """`query`, `alter`, `columns` or `inline`."""
    depth: int
    clause: str = ""
    in_between: bool = False


def format_statement(tokens: list[Token]) -> str:
    keys = [each.key for each in tokens if each.kind != "comment"]
    kind = "alter" if keys[:2] == ["ALTER", "TABLE"] else "inline"
    if _QUERIES.intersection(keys[:1]) or (keys[:1] == ["CREATE"] and "SELECT" in keys):
        kind = "query"
    awaits_columns = keys[:1] == ["CREATE"] and "TABLE" in keys[:4] and kind != "query"
    is_merge = "MERGE" in keys
    levels, parts = [_Level(kind, 0)], [tokens[0].text]
    for before, token, after in zip(tokens, tokens[1:], [*tokens[2:], tokens[-1]], strict=False):
        depth = None
        if before.key == "(":
            outer = levels[-1].depth
            if awaits_columns or token.key in _QUERIES:
                depth = outer + 1
                levels.append(_Level("columns" if awaits_columns else "query", depth))
            else:
                levels.append(_Level("inline", outer))
            awaits_columns = False
        if token.key == ")":
            closed = levels.pop()
            depth = None if closed.kind == "inline" else closed.depth - 1
        elif token.key == "WHEN" and is_merge and after.key in ("MATCHED", "NOT"):
            depth = levels[-1].depth
        elif depth is None and not (token.key in ("LEFT", "RIGHT") and after.key == "("):
            depth = _line_for(levels[-1], before, token)
        parts += [_gap(before, token, depth, levels[-1].depth), token.text]
    return "".join(parts)


def _line_for(level: _Level, before: Token, token: Token) -> int | None:
    """How deep the line is that this token starts, if it starts one."""
    if level.kind == "columns":
        return level.depth if before.key == "," else None
    if level.kind == "alter":
        if before.key == "," or (token.key in _ACTIONS and level.clause == "TABLE"):
            level.clause = ","
            return 1
        level.clause = level.clause or ("TABLE" if token.key == "TABLE" else "")
    if level.kind != "query":
        return None
    if token.key in _CLAUSES and before.key not in _GO_ON:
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


def _gap(before: Token, token: Token, depth: int | None, around: int) -> str:
    has_newline = "\n" in token.gap or "\r" in token.gap
    # A newline ends a comment, and makes one text of two.
    is_one_text = before.kind == token.kind == "text"
    if has_newline and (is_one_text or "comment" in (before.kind, token.kind)):
        return "\n" + _INDENT * (around if depth is None else depth)
    # Tokens that touch may be one to the database, like `>=` or `:limit`.
    may_part = token.gap or before.key in ("(", ")", ",") or token.key == ")"
    if depth is not None and may_part and token.kind != "comment":
        return "\n" + _INDENT * depth
    return " " * bool(token.gap)
