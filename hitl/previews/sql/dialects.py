"""Splits SQL where a database would, and finds text that databases would not all read alike.

A write can hide in what one database takes for a quote, a comment or an alias, and another runs.
"""

import re
from functools import cache
from itertools import pairwise
from typing import NamedTuple

DIALECTS = {
    **{name: name for name in ("postgres", "mysql", "sqlite", "tsql", "oracle")},
    "postgresql": "postgres",
    "mariadb": "mysql",
    "mssql": "tsql",
    "sqlserver": "tsql",
}
"""Each name that a rule may use, with sqlglot's."""

# What all the databases agree on. Here and in `_lexer`, a match with no group is in doubt.
_PIECE = re.compile(
    r"""
      (?P<comment> --[^\n\r]*+ | /\* (?: (?! /\* | \*/ ) . )*+ \*/ )
    | (?P<text> (?: ' (?: [^'\\] | \\[^'] )*+ ' )++ )
    | (?P<name> (?: " (?: [^"\\] | \\[^"] )*+ " )++ | `[\w\ ]*+` )
    | (?P<placeholder> (?<!\w) \$[0-9]++ (?![\w.]) )
    | (?P<number> (?: 0x[0-9a-f]++ | \d[\d_]*+ \.?+ \d*+ (?: e[-+]?\d++ )?+ ) (?!\w) )
    | (?P<word> (?! n?q' ) [^\W\d]\w*+ )
    | (?P<space> [\ \t\n\r]++ )
    | (?P<sign> \]++ | (?! /\* ) [-+*/<>=~!@\#%^&|?()\[,.:;] )
    | .
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)

_DECIMAL = r"\d[\d_]*+ \.?+ \d*+ (?: e[-+]?\d++ )?+"
_PLAIN_TEXT = r"(?: '[^']*+' )++"
_ESCAPED_TEXT = r"' (?: [^'\\] | \\. | '' )*+ '"
_DOUBLE_QUOTED = r'(?: "[^"]*+" )++'
_BACKTICKED = r"(?: `[^`]*+` )++"


class _Syntax(NamedTuple):
    texts: tuple[str, ...]
    """How text is quoted: by default, and then under a setting that changes what `\\` does."""
    name: str
    word: str = r"[^\W\d] [\w$]*+"
    line_comment: str = "--"
    brackets: str = ""
    """Square ones, where they are signs and not quotes."""
    placeholder: str = r"\$[0-9]++ (?![\w.])"


_POSTGRES_TEXT = rf"e{_ESCAPED_TEXT} | (?P<tag> \$ (?: [^\W\d]\w*+ )? \$ ) .*? (?-i: (?P=tag) )"
_MYSQL_TEXT = r'(?: " (?: [^"\\] | \\[^"] )*+ " )++'
_SYNTAX = {
    "postgres": _Syntax(
        texts=(f"{_POSTGRES_TEXT} | {_PLAIN_TEXT}", f"{_POSTGRES_TEXT} | {_ESCAPED_TEXT}"),
        name=_DOUBLE_QUOTED,
        brackets=r"\[\]",
    ),
    "mysql": _Syntax(
        texts=(f"{_MYSQL_TEXT} | {_ESCAPED_TEXT}", f"{_MYSQL_TEXT} | {_PLAIN_TEXT}"),
        name=_BACKTICKED,
        line_comment=r"\# | -- (?= [\ \t\r\n] | \Z )",
    ),
    "sqlite": _Syntax(
        texts=(_PLAIN_TEXT,),
        name=rf"{_DOUBLE_QUOTED} | {_BACKTICKED} | \[ [^\]]*+ \]",
        placeholder=r"[$:@] \w++ (?! [(:$] ) | \? [0-9]++ (?!\w)",
    ),
    "tsql": _Syntax(
        texts=(_PLAIN_TEXT,),
        name=rf"{_DOUBLE_QUOTED} | \[ (?: [^\]] | \]\] )*+ \]",
        word=r"(?: [^\W\d] | [@\#] ) [\w@\#$]*+",
    ),
    "oracle": _Syntax(
        texts=(_PLAIN_TEXT,), name=_DOUBLE_QUOTED, word=r"(?! n?q' ) [^\W\d] [\w\#$]*+"
    ),
}

# MySQL and MariaDB run what is in /*! */ and /*M! */, and read quotes inside a /*+ */ hint.
_ACTIVE_COMMENT = re.compile(r"""/\*(?:M?!|\+.*['"`])""", re.DOTALL | re.IGNORECASE)
# MySQL starts a comment only at two dashes and a space. Before that, dashes are minus signs.
_SPACED_DASHES = re.compile(r"--++(?:[ \t]|$)")
_PLAIN_HEADING = re.compile(r"[\w \t,.:-]*")
_PLAIN_REMARK = re.compile(r"(?!.*(?:into|for|lock))[\w \t,-]*", re.IGNORECASE)
_OTHER_LINE_END = re.compile(r"[\x00-\x08\x0b-\x1f\x85\u2028\u2029]")
# The clients of SQL Server start a new batch here, and a batch may be a procedure's bare name.
_BATCH_SEPARATOR = re.compile(r"^[ \t]*+go[ \t\r]*+(?:$|--|\d)", re.IGNORECASE | re.MULTILINE)
# In SQLite, :a(') is one variable: it runs to the closing bracket, over quotes and comments.
_SQLITE_VARIABLE = re.compile(
    r"""(?: [:\#$] | (?<!@)@ ) \w*+ \(
    (?: [^ \n)]{200} | [^ \n)]{0,200}? (?: ['"`\[] | -- | /\* ) )""",
    re.VERBOSE,
)

# SQL Server needs no semicolon, so each of these starts a statement wherever one could end.
_STATEMENTS = frozenset(
    {
        *("INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "UPDATETEXT", "WRITETEXT", "BULK"),
        *("CREATE", "ALTER", "DROP", "GRANT", "REVOKE", "DENY", "SETUSER", "REVERT"),
        *("EXEC", "EXECUTE", "DECLARE", "BEGIN", "COMMIT", "ROLLBACK", "WAITFOR"),
        "RAISERROR",
        *("BACKUP", "RESTORE", "CHECKPOINT", "DBCC", "KILL", "RECONFIGURE", "SHUTDOWN"),
    }
)
# No statement can end with one of these.
_UNFINISHED = frozenset(
    {
        *("SELECT", "DISTINCT", "AS", "FROM", "JOIN", "ON", "WHERE", "AND", "OR", "NOT", "BY"),
        *("CASE", "WHEN", "THEN", "ELSE", "FOR", "KEY", ",", ".", "(", "=", "<", ">"),
    }
)


class AmbiguousSql(Exception):
    """The text may not be read as it appears to be."""


class Lexeme(NamedTuple):
    kind: str
    """`comment`, `text`, `name`, `placeholder`, `number`, `word`, `space` or `sign`."""
    text: str


def tokenizations(text: str, dialect: str | None) -> list[list[Lexeme]]:
    """Each way in which the database may split the text and run it, the usual one first.

    Raises Ambiguous if that is in doubt. With no dialect, every database must split it alike.
    """
    # PostgreSQL spells names with escapes in U&"…", which could be any function's.
    if 'u&"' in text.lower() or (dialect in (None, "tsql") and _BATCH_SEPARATOR.search(text)):
        raise AmbiguousSql
    if dialect in (None, "sqlite") and _SQLITE_VARIABLE.search(text):
        raise AmbiguousSql
    if dialect is None:
        scanner = _Scanner()
        return [[scanner.checked(piece) for piece in _PIECE.finditer(text)]]
    usual, *others = (_split(text, dialect, each) for each in _SYNTAX[dialect].texts)
    found = [usual, *(each for each in others if each != usual and not _is_unclosed(each))]
    for pieces in found:
        _check(pieces, dialect)
    return found


def require_unambiguous(text: str) -> None:
    """Raises Ambiguous if a database might find more in this query than PostgreSQL does."""
    tokenizations(text, None)


def _split(text: str, dialect: str, quoted_text: str) -> list[Lexeme]:
    pieces = []
    for found in _lexer(dialect, quoted_text).finditer(text):
        pieces.append(Lexeme(found.lastgroup or "", found[0]))
        if not found.lastgroup:
            break
    return pieces


@cache
def _lexer(dialect: str, quoted_text: str) -> re.Pattern[str]:
    syntax = _SYNTAX[dialect]
    return re.compile(
        rf"""
          (?P<comment> (?: {syntax.line_comment} ) [^\n]*+ | /\* (?: (?! /\* | \*/ ) . )*+ \*/ )
        | (?P<text> {quoted_text} )
        | (?P<name> {syntax.name} )
        | (?P<placeholder> (?<!\w) (?: {syntax.placeholder} ) )
        | (?P<number> (?: 0x[0-9a-f]++ | 0b[01]++ | {_DECIMAL} ) (?!\w) )
        | (?P<word> (?! e' ) {syntax.word} )
        | (?P<space> [\ \t\n\r]++ )
        | (?P<sign> (?! /\* ) [-+*/<>=~!@\#%^&|?(),.:;{syntax.brackets}] )
        | .
        """,
        re.VERBOSE | re.DOTALL | re.IGNORECASE,
    )


def _is_unclosed(pieces: list[Lexeme]) -> bool:
    """Whether the first statement has a quote that never ends, so that nothing would run."""
    is_plain = not any(each.text == ";" or _ACTIVE_COMMENT.match(each.text) for each in pieces)
    return is_plain and pieces[-1] == ("", "'")


def _check(pieces: list[Lexeme], dialect: str) -> None:
    for kind, text in pieces:
        if not kind or (kind == "comment" and not _ends_plainly(text)):
            raise AmbiguousSql
        if dialect == "tsql" and kind == "word" and text.upper() in _STATEMENTS:
            raise AmbiguousSql
    # In PostgreSQL, text that goes on from E'…' on the next line takes escapes too.
    meaningful = [each for each in pieces if each.kind not in ("comment", "space")]
    for first, second in pairwise(meaningful):
        if first.kind == second.kind == "text" and first.text[0] in "eE":
            raise AmbiguousSql


def _ends_plainly(comment: str) -> bool:
    """Whether nothing in the comment runs, and no database or client would end it sooner."""
    if comment.startswith("/*"):
        return not _ACTIVE_COMMENT.match(comment)
    return not _OTHER_LINE_END.search(comment.removesuffix("\r"))


class _Scanner:
    def __init__(self) -> None:
        self._previous = ""
        # SQL Server and SQLite take [...] for a quoted name, and MySQL takes # for a comment.
        self._in_brackets = False
        self._after_hash = False
        # MySQL skips other parts of the text than PostgreSQL does, and so joins other tokens.
        self._mysql_differs = False
        self._at_mysql_join = False

    def checked(self, piece: re.Match[str]) -> Lexeme:
        kind, text = piece.lastgroup, piece[0]
        if kind is None or (kind == "comment" and not self._is_inert(piece)):
            raise AmbiguousSql
        self._follow_brackets(kind, text)
        self._follow_hash(kind, text)
        if kind == "word":
            self._check_word(text.upper())
        if kind not in ("comment", "space"):
            # In SQL Server, @from and #from are names.
            is_name = kind == "word" and self._previous in ("@", "#")
            self._previous = "NAME" if is_name else text.upper()
        return Lexeme(kind, text)

    def _is_inert(self, comment: re.Match[str]) -> bool:
        text, following = comment[0], comment.string[comment.end() : comment.end() + 2]
        if not _ends_plainly(text):
            return False
        if text.startswith("/*"):
            return True
        # Only some databases end a comment at a lone carriage return.
        if following[:1] == "\r" and following[1:] not in "\n":
            return False
        # To MySQL, a statement that starts with minus signs is only a syntax error.
        if _SPACED_DASHES.match(text) or (not self._previous and _PLAIN_HEADING.fullmatch(text)):
            return True
        self._mysql_differs = self._at_mysql_join = True
        return bool(_PLAIN_REMARK.fullmatch(text))

    def _follow_brackets(self, kind: str, text: str) -> None:
        if text == "[":
            self._in_brackets = True
        elif "]" in text and self._in_brackets:
            if kind != "sign":
                raise AmbiguousSql
            self._in_brackets = len(text) % 2 == 0  # In SQL Server, ]] is an escaped bracket.

    def _follow_hash(self, kind: str, text: str) -> None:
        if self._at_mysql_join and kind not in ("comment", "space"):
            # Joined to a name before it, this would make a function call.
            if text in ("(", "."):
                raise AmbiguousSql
            self._at_mysql_join = False
        if text == "#":
            self._after_hash = True
        elif self._after_hash and "\n" in text:
            if kind != "space":
                raise AmbiguousSql
            self._after_hash = False
            self._mysql_differs = self._at_mysql_join = True

    def _check_word(self, word: str) -> None:
        could_end = self._mysql_differs or (self._previous and self._previous not in _UNFINISHED)
        if could_end and word in _STATEMENTS:
            raise AmbiguousSql
