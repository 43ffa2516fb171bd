"""Telling SQL that only reads from SQL that might write."""

MAX_LENGTH = 100_000


def sql_writes(text: str) -> bool:
    """False only for exactly one PostgreSQL query that has no visible way to change anything."""
    if not isinstance(text, str):
        raise TypeError("sql_writes takes text")
    # The server could run something other than what was parsed: a driver may stop reading at a
    # NUL, and only sqlglot takes `{#` for the start of a comment.
    if len(text) > MAX_LENGTH or "\0" in text or "{#" in text:
        return True
    try:
        return not _only_reads(text)
    except Exception:  # What cannot be parsed, for whatever reason, counts as a write.
        return True


def _only_reads(text: str) -> bool:
    from sqlglot import Dialect, exp
    from sqlglot.tokenizer_core import TokenType

    postgres = Dialect.get_or_raise("postgres")
    tokens = postgres.tokenize(text)
    while tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    # Settled before parsing, because sqlglot logs the text of statements that it does not know.
    if tokens[0].token_type not in (TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN) or any(
        token.token_type is TokenType.SEMICOLON for token in tokens
    ):
        return False
    (query,) = postgres.parser().parse(tokens, text)
    effects = (
        *(exp.DML, exp.DDL, exp.Drop, exp.Alter, exp.TruncateTable, exp.Command),
        *(exp.Into, exp.Lock, exp.NextValueFor, exp.Anonymous, exp.AnonymousAggFunc),
    )
    return isinstance(query, exp.Query) and not any(
        isinstance(node, effects)
        # A function in a named schema is the user's own, even if it has a well-known name.
        or (isinstance(node, exp.Table) and node.db and isinstance(node.this, exp.Func))
        for node in query.walk()
    )
