"""What a statement does, in words and to the columns of a table.

JOINED: Reads CREATE TABLE and ALTER TABLE.

JOINED: Reads the statements that are no query: CREATE, ALTER, DROP, TRUNCATE and a transaction's own.

JOINED: Reads SELECT, INSERT, UPDATE, DELETE and MERGE.

JOINED: Says what each statement does, or why that cannot be said.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING, Any

from hitl.previews.model import StatementPreview
from hitl.previews.sql.dialects import AmbiguousSql, require_unambiguous
from hitl.previews.sql.formatter import format_statement
from hitl.previews.sql.read_only import tables_read
from hitl.previews.sql.safe_functions import SAFE_IN_SOME_DIALECT
from hitl.previews.sql.tokenizer import (
    AMBIGUOUS,
    SPACE,
    TOO_LONG,
    UNPARSED,
    ParseBudget,
    QualifiedName,
    RawStatement,
    SqlParseError,
    Token,
    TokenCursor,
    join_tokens,
    split_statements,
)
from hitl.text import shorten


@dataclass(frozen=True)
class Column:
    type: str
    not_null: bool = False
    default: str | None = None
    generated: str | None = None
    """`IDENTITY` or `GENERATED`."""


@dataclass(frozen=True)
class CreateTable:
    columns: dict[str, Column]
    if_missing: bool


@dataclass(frozen=True)
class DropTable:
    if_there: bool


@dataclass(frozen=True)
class RenameTable:
    to: str


@dataclass(frozen=True)
class AddColumn:
    name: str
    column: Column
    if_missing: bool


@dataclass(frozen=True)
class DropColumn:
    name: str
    if_there: bool


@dataclass(frozen=True)
class RenameColumn:
    name: str
    to: str


@dataclass(frozen=True)
class AlterColumns:
    names: tuple[str, ...]
    values: dict[str, Any]
    """Of `Column`'s fields."""


Effect = (
    CreateTable | DropTable | RenameTable | AddColumn | DropColumn | RenameColumn | AlterColumns
)


@dataclass(frozen=True)
class SqlOperation:
    words: str
    """Like "drops column note". Empty if it only warns."""
    warning: str | None = None
    table: QualifiedName | None = None
    """The one whose definition it may change."""
    effect: Effect | None = None
    unknown: str | None = None
    """What else it may do to columns, which cannot be told from its text."""
    if_there: bool = False
    """It does nothing if the table is missing."""


_OF_A_TABLE = {"CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK"}
_OF_A_COLUMN = {
    *_OF_A_TABLE,
    *("NOT", "NULL", "DEFAULT", "REFERENCES", "GENERATED", "COLLATE", "COMPRESSION", "STORAGE"),
}
_LEAVE_COLUMNS = ("OWNER TO", "VALIDATE CONSTRAINT", "ENABLE", "FORCE", "SET TABLESPACE", "SET (")


def parse_create_table(table: QualifiedName, at: TokenCursor, if_missing: bool) -> SqlOperation:
    elements = list(TokenCursor(at.next().inner).parts()) if at.key == "(" else None
    keys = {each.key for each in at.until()}
    is_like = any(TokenCursor(each).key == "LIKE" for each in elements or ())
    if elements is None or is_like or keys & {"AS", "INHERITS"}:
        words = f"creates table {table} from a query or another table"
        return SqlOperation(words, table=table, unknown=f"the columns of {table}")
    columns: dict[str, Column] = {}
    primary: list[str] = []
    for element in elements:
        if _is_constraint(element):
            primary += _primary_key(element)
        else:
            name, column = _column(TokenCursor(element))
            columns[name.parts[-1]] = column
    for key in columns.keys() & primary:
        columns[key] = replace(columns[key], not_null=True)
    words = f"creates table {table} ({', '.join(columns)})"
    return SqlOperation(words, table=table, effect=CreateTable(columns, if_missing))


def parse_alter_table(at: TokenCursor) -> Iterator[SqlOperation]:
    if_there = bool(at.take("IF EXISTS"))
    at.take("ONLY")
    table = at.name()
    at.take("*")
    if not at:
        raise SqlParseError
    for action in at.parts():
        try:
            step = _action(table, action)
        except SqlParseError:
            what = f"{join_tokens(action)} on {table}"
            step = SqlOperation(f"alters {table}", f"Not summarised: {what}.", unknown=what)
        yield replace(step, table=table, if_there=if_there)


def _action(table: QualifiedName, action: Sequence[Token]) -> SqlOperation:
    at = TokenCursor(action)
    if at.take("ADD"):
        if _is_constraint(action[1:]):
            effect = AlterColumns(tuple(_primary_key(action)), {"not_null": True})
            by_index = any(each.key == "PRIMARY" for each in action) and not effect.names
            unknown = f"which columns of {table} become NOT NULL" if by_index else None
            return SqlOperation(f"adds {at.rest()} to {table}", effect=effect, unknown=unknown)
        at.take("COLUMN")
        if_missing = bool(at.take("IF NOT EXISTS"))
        name, column = _column(at)
        words = f"adds column {table}.{name} ({column.type})"
        return SqlOperation(words, effect=AddColumn(name.parts[-1], column, if_missing))
    if at.take("DROP"):
        return _drop_from_table(table, at)
    if at.take("RENAME TO"):
        to = at.name()
        at.end()
        return SqlOperation(f"renames table {table} to {to}", effect=RenameTable(to.parts[-1]))
    if at.take("RENAME CONSTRAINT"):
        return SqlOperation(f"renames a constraint of {table}")
    if at.take("RENAME COLUMN", "RENAME"):
        name, _, to = at.name(), at.take("TO"), at.name()
        at.end()
        words = f"renames column {table}.{name} to {to}"
        return SqlOperation(words, effect=RenameColumn(name.parts[-1], to.parts[-1]))
    if at.take("ALTER COLUMN", "ALTER"):
        name = at.name()
        words, values = _alteration(at, f"column {table}.{name}")
        return SqlOperation(words, effect=AlterColumns((name.parts[-1],), values))
    if at.take(*_LEAVE_COLUMNS):
        return SqlOperation(f"alters {table}: {join_tokens(action)}")
    raise SqlParseError


def _drop_from_table(table: QualifiedName, at: TokenCursor) -> SqlOperation:
    is_constraint = at.take("CONSTRAINT", "COLUMN") == "CONSTRAINT"
    if_there = bool(at.take("IF EXISTS"))
    name = at.name()
    cascades = at.take("CASCADE", "RESTRICT") == "CASCADE"
    at.end()
    also = ", and all that depends on it" * cascades
    if is_constraint:
        what = f"constraint {name} of {table}"
        return SqlOperation(f"drops {what}", f"DROP removes {what}{also}.")
    return SqlOperation(
        f"drops column {table}.{name}",
        f"DROP removes column {table}.{name} with its data{also}.",
        effect=DropColumn(name.parts[-1], if_there),
        unknown=f"what depends on {table}.{name}" if cascades else None,
    )


def _alteration(at: TokenCursor, column: str) -> tuple[str, dict[str, Any]]:
    if at.take("SET DATA TYPE", "TYPE") and (kind := join_tokens(at.until({"USING", "COLLATE"}))):
        return f"changes the type of {column} to {kind}", {"type": kind}
    if at.take("SET DEFAULT") and (default := at.rest()):
        return f"sets the default of {column} to {default}", {"default": default}
    phrase = at.take("DROP DEFAULT", "SET NOT NULL", "DROP NOT NULL")
    if at or not phrase:
        raise SqlParseError
    if phrase == "DROP DEFAULT":
        return f"removes the default of {column}", {"default": None}
    not_null = phrase == "SET NOT NULL"
    return f"makes {column} {'NOT NULL' if not_null else 'nullable'}", {"not_null": not_null}


def _column(at: TokenCursor) -> tuple[QualifiedName, Column]:
    name, column = at.name(), Column(join_tokens(at.until(_OF_A_COLUMN)))
    if not column.type:
        raise SqlParseError
    while at:
        if at.take("NOT NULL", "PRIMARY KEY"):
            column = replace(column, not_null=True)
        elif at.take("GENERATED ALWAYS AS IDENTITY", "GENERATED BY DEFAULT AS IDENTITY"):
            column = replace(column, not_null=True, generated="IDENTITY")
        elif at.take("GENERATED"):
            column = replace(column, generated="GENERATED")
        elif at.take("DEFAULT"):
            column = replace(column, default=join_tokens([at.next(), *at.until(_OF_A_COLUMN)]))
        elif not at.take("SET DEFAULT", "STORAGE DEFAULT", "COMPRESSION DEFAULT"):
            at.next()
    return name, column


def _is_constraint(element: Sequence[Token]) -> bool:
    at = TokenCursor(element)
    return at.key in _OF_A_TABLE or bool(at.take("EXCLUDE USING", "EXCLUDE ("))


def _primary_key(constraint: Sequence[Token]) -> list[str]:
    at = TokenCursor(constraint)
    at.until({"PRIMARY"})
    if at.take("PRIMARY KEY") and at.key == "(":
        return [each.parts[-1] for each in TokenCursor(at.next().inner).names()]
    return []


_OBJECTS = (
    *("TABLE", "INDEX", "VIEW", "MATERIALIZED VIEW", "SEQUENCE", "TYPE", "DOMAIN", "SCHEMA"),
    *("DATABASE", "EXTENSION", "FUNCTION", "PROCEDURE", "TRIGGER", "POLICY", "ROLE", "USER"),
)
_HARMLESS_SETTINGS = ("LOCK_TIMEOUT", "STATEMENT_TIMEOUT")


def ddl_operations(at: TokenCursor) -> Iterator[SqlOperation]:
    if at.take("ALTER TABLE"):
        yield from parse_alter_table(at)
    elif at.take("CREATE"):
        yield _create(at)
    elif at.take("DROP"):
        yield from _drop(at)
    elif at.take("TRUNCATE TABLE", "TRUNCATE"):
        names = ", ".join(map(str, at.names()))
        at.take("RESTART IDENTITY", "CONTINUE IDENTITY")
        cascades = at.take("CASCADE", "RESTRICT") == "CASCADE"
        also = ", and of every table with a foreign key to them" * cascades
        yield SqlOperation(f"empties {names}", f"TRUNCATE removes every row of {names}{also}.")
    elif verb := at.take("BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK"):
        at.take("TRANSACTION", "WORK")
        words = {"COMMIT": "commits", "ROLLBACK": "rolls back"}.get(verb, "begins a transaction")
        yield SqlOperation(words, unknown="what ROLLBACK undoes" if verb == "ROLLBACK" else None)
    elif at.take("SET LOCAL", "SET") and (setting := at.take(*_HARMLESS_SETTINGS)):
        yield SqlOperation(f"sets {setting.lower()} {at.rest()}")
    elif at.take("COMMENT ON") and (kind := at.take("COLUMN", *_OBJECTS)):
        yield SqlOperation(f"comments on {kind.lower()} {at.name()}")
        at.until()
    else:
        raise SqlParseError
    at.end()


def _create(at: TokenCursor) -> SqlOperation:
    """Not a function, trigger or rule: what those go on to do cannot be said in a line."""
    verb = "creates or replaces" if at.take("OR REPLACE") else "creates"
    is_unique = at.take("UNIQUE", "UNLOGGED") == "UNIQUE"
    kind = at.take("TABLE", "INDEX", "VIEW", "SEQUENCE", "TYPE", "EXTENSION")
    if not kind:
        raise SqlParseError
    at.take("CONCURRENTLY")
    if_missing = bool(at.take("IF NOT EXISTS"))
    if kind == "TABLE":
        return parse_create_table(at.name(), at, if_missing)
    if kind == "INDEX":
        at.until({"ON"})
        at.take("ON ONLY", "ON")
        words = f"creates {'a unique' if is_unique else 'an'} index on {at.name()}"
    else:
        words = f"{verb} {kind.lower()} {at.name()}"
    at.until()
    return SqlOperation(words)


def _drop(at: TokenCursor) -> Iterator[SqlOperation]:
    if not (kind := at.take(*_OBJECTS).lower()):
        raise SqlParseError
    at.take("CONCURRENTLY")
    if_there = bool(at.take("IF EXISTS"))
    names = at.names()
    owner = f" on {at.name()}" if at.take("ON") else ""
    cascades = at.take("CASCADE", "RESTRICT") == "CASCADE"
    data = " with its data" * (kind in ("table", "database"))
    also = ", and all that depends on it" * cascades
    for name in names:
        what = f"{kind} {name}{owner}"
        yield SqlOperation(
            f"drops {what}",
            f"DROP removes {what}{data}{also}.",
            table=name if kind == "table" else None,
            effect=DropTable(if_there) if kind == "table" else None,
            unknown=f"what depends on {what}" if cascades else None,
        )


if TYPE_CHECKING:
    from sqlglot import exp

QUERY_KEYWORDS = {"SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "MERGE", "VALUES", "("}

_BEFORE_A_VERB = {"(", "EXPLAIN", "ANALYZE", "ANALYSE", "VERBOSE", "AS", "BEGIN"}
_AFTER_A_FILTER = {"RETURNING", "ORDER", "LIMIT"}
_CONDITION_CHARS = 80


def read_operation(written: RawStatement) -> SqlOperation | None:
    """Only what `sql_writes` takes for a read is said to read."""
    tables = tables_read(written.text)
    return None if tables is None else SqlOperation(f"reads {', '.join(tables) or 'no table'}")


def dml_operations(written: RawStatement) -> list[SqlOperation]:
    """Lists what a statement changes, such as the rows that it inserts. Not for a plain read."""
    from sqlglot import exp

    from hitl.previews.sql.parser import parse

    tree = parse(written)
    found = list(write_operations(written.tokens))
    if len(found) < len(list(tree.find_all(exp.Delete))):
        raise SqlParseError
    for insert in tree.find_all(exp.Insert):
        if isinstance(insert.parent, exp.When):  # A branch of a MERGE, with no table of its own.
            continue
        rows = insert.expression.expressions if isinstance(insert.expression, exp.Values) else []
        how_many = {0: "rows", 1: "1 row"}.get(len(rows), f"{len(rows):,} rows")
        conflict = insert.args.get("conflict")
        also = ", or updates those already there" * bool(conflict and conflict.expressions)
        found.append(SqlOperation(f"inserts {how_many} into {_table(insert.this)}{also}"))
    for merge in tree.find_all(exp.Merge):
        deletes = any(each.key == "DELETE" for each in written.flat)
        warning = f"MERGE may delete rows of {_table(merge.this)}." if deletes else None
        found.append(SqlOperation(f"merges rows into {_table(merge.this)}", warning))
    for into in tree.find_all(exp.Into):
        table = _table(into)
        found.append(
            SqlOperation(f"creates table {table} from a query", unknown=f"the columns of {table}")
        )
    # One that is not known to be harmless may do anything, like `setval` or the user's own.
    called = dict.fromkeys(each.name for each in tree.find_all(exp.Anonymous))
    calls = ", ".join(each for each in called if each.lower() not in SAFE_IN_SOME_DIALECT)
    if not found:
        if not isinstance(tree, exp.Query | exp.Values) or tree.find(exp.NextValueFor):
            raise SqlParseError
        require_unambiguous(written.text)
        own = {each.alias for each in tree.find_all(exp.CTE)}
        read = dict.fromkeys(map(_table, tree.find_all(exp.Table)))
        names = ", ".join(each for each in read if each and each not in own)
        if tree.find(exp.Lock):
            found.append(SqlOperation(f"locks rows of {names or 'no table'}"))
        elif not calls:
            found.append(SqlOperation(f"queries {names or 'no table'}, and may do more than read"))
        elif names:
            found.append(SqlOperation(f"queries {names}"))
    if calls:
        found.append(SqlOperation(f"calls {calls}", unknown=f"what {calls} may do"))
    return found


def write_operations(tokens: Sequence[Token]) -> Iterator[SqlOperation]:
    """Each UPDATE and DELETE, at any depth. It needs no parser, so no trick of syntax hides one."""
    for place, token in enumerate(tokens):
        yield from write_operations(token.inner)
        if token.key in ("UPDATE", "DELETE") and (
            place == 0 or tokens[place - 1].key in _BEFORE_A_VERB
        ):
            with suppress(SqlParseError):
                yield _write(token.key, TokenCursor(tokens, place + 1))
            # A statement has one verb, and looking for more would take quadratic time.
            for later in tokens[place + 1 :]:
                yield from write_operations(later.inner)
            return


def _write(verb: str, at: TokenCursor) -> SqlOperation:
    at.take("FROM")
    at.take("ONLY")
    table = str(at.name())
    if verb == "UPDATE":
        at.until({"SET"})
        assigned = TokenCursor(at.until({"WHERE"}), 1).parts()
        columns = ", ".join(each[0].text for each in assigned if each)
        doing, harm = f"updates {columns} in", "changes"
    else:
        if any(each.key == "JOIN" for each in at.until({"WHERE"})):
            table += " that the join gives"
        doing, harm = "deletes", "removes"
    condition = at.until(_AFTER_A_FILTER)[1:]
    if condition and not _is_always_true(condition):
        where = shorten(TokenCursor(condition).rest(), _CONDITION_CHARS)
        return SqlOperation(f"{doing} rows of {table} where {where}")
    why = "a WHERE that is always true" if condition else "no WHERE"
    return SqlOperation(
        f"{doing} every row of {table}", f"{verb} with {why} {harm} every row of {table}."
    )


def _is_always_true(condition: Sequence[Token]) -> bool:
    """Only the plain cases: `true`, `1 = 1`, and those after an OR."""
    for part in TokenCursor(condition).parts("OR"):
        match part:
            case [only] if only.key == "TRUE" or only.text == "1":
                return True
            case [only] if only.key == "(" and _is_always_true(only.inner):
                return True
            case [left, sign, right] if sign.key == "=" and left.text == right.text != "?":
                return True
    return False


def _table(node: "exp.Expr") -> str:
    from sqlglot import exp

    table = node.find(exp.Table)
    return ".".join(filter(None, [table.db, table.name])) if table else ""


_SENTENCE_CHARS = 400
_OPENING_CHARS = 40
_DANGERS = re.compile(r"\b(?:DROP|TRUNCATE|DELETE|UPDATE)\b", re.IGNORECASE | re.ASCII)
_VERBS = {"INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "EXEC", "EXECUTE"}
_IN_A_CLAUSE = {"ON", "THEN", "DO", "FOR", "KEY", "AS", ".", ","}


@dataclass(frozen=True)
class ParsedStatement:
    written: RawStatement
    steps: tuple[SqlOperation, ...]
    trouble: str | None = None

    @property
    def opening(self) -> str:
        text = TokenCursor(self.written.tokens).rest() or self.written.text
        return f"“{' '.join(text[:_OPENING_CHARS].split())}{'…' * (len(text) > _OPENING_CHARS)}”"

    @property
    def statement(self) -> StatementPreview:
        warnings = [_one_line(each.warning) for each in self.steps if each.warning]
        if not self.trouble:
            words = "; ".join(each.words for each in self.steps) or "does nothing"
            summary = _one_line(f"{words[0].upper()}{words[1:]}.")
            # To MySQL, moving a line's end past a # would change what is a comment.
            text = (
                self.written.text if self.written.trouble else format_statement(self.written.flat)
            )
            return StatementPreview(text, summary, tuple(warnings))
        named = dict.fromkeys(each.upper() for each in _DANGERS.findall(self.written.text))
        mentions = f" It mentions {', '.join(named)}." * bool(named)
        warnings.append(f"{self.opening} {self.trouble}, so read it as written.{mentions}")
        return StatementPreview(self.written.text, "Not summarised.", tuple(warnings))


def parse_statements(sql: str, budget: ParseBudget) -> Iterator[ParsedStatement]:
    for written in split_statements(sql, budget):
        # With no other statement, a # or a quote that is in doubt here may yet prove harmless.
        may_read = not written.trouble or written.text == sql.strip(SPACE)
        too_long = _charge(written, budget) if may_read else None
        if may_read and not too_long and (step := read_operation(written)):
            yield ParsedStatement(written, (step,))
            continue
        trouble = written.trouble or too_long
        try:
            steps = () if trouble else _steps(written)
        except SqlParseError:
            trouble = UNPARSED
        except AmbiguousSql:
            trouble = AMBIGUOUS
        if trouble:
            steps = tuple(write_operations(written.tokens))
        yield ParsedStatement(written, steps, trouble)


def _charge(written: RawStatement, budget: ParseBudget) -> str | None:
    if TokenCursor(written.tokens).key in QUERY_KEYWORDS:
        if len(written.flat) > budget.parsed_tokens:
            return TOO_LONG
        budget.parsed_tokens -= len(written.flat)
    return None


def _steps(written: RawStatement) -> tuple[SqlOperation, ...]:
    if not (at := TokenCursor(written.tokens)):
        return ()
    if at.key in QUERY_KEYWORDS:
        steps = tuple(dml_operations(written))
    else:
        # CREATE TABLE AS may hold a DELETE.
        steps = (*ddl_operations(at), *write_operations(written.tokens))
    if _has_second_verb(written):
        raise AmbiguousSql
    return steps


def _has_second_verb(written: RawStatement) -> bool:
    """SQL Server needs no semicolon, so a summary of the first statement would hide the next."""
    keys = [each.key for each in written.tokens]
    verbs = [key for before, key in pairwise(keys) if key in _VERBS and before not in _IN_A_CLAUSE]
    is_own_verb = keys[0] == "WITH" and "SELECT" not in takewhile(lambda k: k not in _VERBS, keys)
    return len(verbs) > is_own_verb


def _one_line(text: str) -> str:
    """So that a quoted name cannot pass for the next line of a card."""
    return " ".join(shorten(text, _SENTENCE_CHARS).split())
