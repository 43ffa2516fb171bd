"""Telling SQL that only reads from SQL that might write."""

import re

MAX_LENGTH = 100_000

# sqlglot and PostgreSQL disagree on where some quotes and comments end, so a write could hide in
# one. These are the forms that leave no doubt: no nesting, dollar quotes or escaped quotes.
_PIECE = re.compile(
    r"""
      (?P<comment> --[^\n\r]* | /\* (?: (?! /\* | \*/ ) . )*+ \*/ )
    | (?P<text> (?: ' (?: [^'\\] | \\[^'] )*+ ' )+ )
    | (?P<name> (?: "[^"]*" )+ )
    | (?P<placeholder> (?<!\w) \$[0-9]+ \b )
    | (?P<plain> \w+ | (?! /\* ) [-+*/<>=~!@\#%^&|?()\[\],.:;\ \t\n\r] )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_BLANKS = {"comment": " ", "text": "'1'", "name": '"x"', "placeholder": " 1 "}
# A function in a named schema is the user's own, even if it has a well-known name.
_QUALIFIED_CALL = re.compile(r"\.\s*+[^\W\d]\w*+\s*+\(")


def sql_writes(text: str) -> bool:
    """False only for exactly one PostgreSQL query that has no visible way to change anything."""
    if not isinstance(text, str):
        raise TypeError("sql_writes takes text")
    # A driver may stop reading at a NUL, and so run something other than what was parsed.
    if len(text) > MAX_LENGTH or "\0" in text:
        return True
    try:
        bare = _PIECE.sub(_blanked, text)
        return bool(_QUALIFIED_CALL.search(bare)) or not _only_reads(bare)
    except Exception:  # What cannot be parsed, for whatever reason, counts as a write.
        return True


def _blanked(piece: re.Match[str]) -> str:
    if piece.lastgroup is None:
        raise ValueError("it could be read in two ways")
    return _BLANKS.get(piece.lastgroup, piece[0])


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
    return isinstance(query, exp.Query) and not query.find(*effects)
