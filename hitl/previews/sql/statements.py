"""Works out what each SQL statement does: a summary, warnings, and its effect on table columns.

`parse_statements` is the entry point. Schema changes (DDL) are parsed here, token by token.
Queries and row changes (DML) go to sqlglot, but UPDATE and DELETE are also found without it.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING, TypedDict

from hitl.previews.model import NOT_SUMMARISED, StatementPreview
from hitl.previews.sql.dialects import AmbiguousSql, require_unambiguous
from hitl.previews.sql.formatter import format_statement
from hitl.previews.sql.read_only import tables_read
from hitl.previews.sql.safe_functions import SAFE_IN_SOME_DIALECT
from hitl.previews.sql.tokenizer import (
    WHITESPACE,
    ParseBudget,
    ParseProblem,
    QualifiedName,
    RawStatement,
    SqlParseError,
    Token,
    TokenCursor,
    join_tokens,
    split_statements,
)
from hitl.text import shorten, single_line

if TYPE_CHECKING:
    from sqlglot import exp

_MAX_SENTENCE_CHARS = 400
_MAX_CONDITION_CHARS = 80
_EXCERPT_CHARS = 40
_AND_DEPENDENTS = ", and all that depends on it"
_DESTRUCTIVE_WORDS = re.compile(r"\b(?:DROP|TRUNCATE|DELETE|UPDATE)\b", re.IGNORECASE | re.ASCII)

_DML_STARTS = {"SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "MERGE", "VALUES", "("}
_VERBS = {"INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "EXEC", "EXECUTE"}
# A verb after one of these starts a nested statement, as in `EXPLAIN DELETE`.
_BEFORE_NESTED_VERB = {"(", "EXPLAIN", "ANALYZE", "ANALYSE", "VERBOSE", "AS", "BEGIN"}
# A verb after one of these is only part of a clause, as in `ON DELETE` or `FOR UPDATE`.
_BEFORE_CLAUSE_VERB = {"ON", "THEN", "DO", "FOR", "KEY", "AS", ".", ","}
_AFTER_WHERE = {"RETURNING", "ORDER", "LIMIT"}

_OBJECT_KINDS = (
    *("TABLE", "INDEX", "VIEW", "MATERIALIZED VIEW", "SEQUENCE", "TYPE", "DOMAIN", "SCHEMA"),
    *("DATABASE", "EXTENSION", "FUNCTION", "PROCEDURE", "TRIGGER", "POLICY", "ROLE", "USER"),
)
_HARMLESS_SETTINGS = ("LOCK_TIMEOUT", "STATEMENT_TIMEOUT")
_TABLE_CONSTRAINTS = {"CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK"}
_COLUMN_OPTIONS = {
    *_TABLE_CONSTRAINTS,
    *("NOT", "NULL", "DEFAULT", "REFERENCES", "GENERATED", "COLLATE", "COMPRESSION", "STORAGE"),
}
# These actions of ALTER TABLE change no column.
_TABLE_ACTIONS = ("OWNER TO", "VALIDATE CONSTRAINT", "ENABLE", "FORCE", "SET TABLESPACE", "SET (")


@dataclass(frozen=True)
class Column:
    type: str
    not_null: bool = False
    default: str | None = None
    generated: str | None = None
    """`IDENTITY` for an identity column, or `GENERATED` for a computed one."""


class ColumnChanges(TypedDict, total=False):
    type: str
    not_null: bool
    default: str | None


@dataclass(frozen=True)
class CreateTable:
    columns: dict[str, Column]
    if_not_exists: bool


@dataclass(frozen=True)
class DropTable:
    if_exists: bool


@dataclass(frozen=True)
class RenameTable:
    new_name: str


@dataclass(frozen=True)
class AddColumn:
    name: str
    column: Column
    if_not_exists: bool


@dataclass(frozen=True)
class DropColumn:
    name: str
    if_exists: bool


@dataclass(frozen=True)
class RenameColumn:
    name: str
    new_name: str


@dataclass(frozen=True)
class AlterColumns:
    names: tuple[str, ...]
    changes: ColumnChanges


TableEffect = (
    CreateTable | DropTable | RenameTable | AddColumn | DropColumn | RenameColumn | AlterColumns
)


@dataclass(frozen=True)
class SqlOperation:
    """One thing that a statement does. An ALTER TABLE with three actions has three operations."""

    summary: str
    """A phrase such as "drops column orders.note"."""
    warning: str | None = None
    table: QualifiedName | None = None
    """The table whose definition the operation may change."""
    effect: TableEffect | None = None
    unknown: str | None = None
    """A phrase for the effects that the text does not reveal, such as "what depends on view v"."""
    if_exists: bool = False
    """True for ALTER TABLE IF EXISTS, which does nothing when the table is missing."""


@dataclass(frozen=True)
class ParsedStatement:
    """A statement and its operations. If `problem` is set, operations may be missing."""

    raw: RawStatement
    operations: tuple[SqlOperation, ...]
    problem: ParseProblem | None = None

    @property
    def excerpt(self) -> str:
        """The statement's first words in quotation marks, for use in a message."""
        text = join_tokens(self.raw.tokens) or self.raw.text
        return f"“{single_line(text[:_EXCERPT_CHARS])}{'…' * (len(text) > _EXCERPT_CHARS)}”"

    def to_preview(self) -> StatementPreview:
        """Returns the text, summary and warnings that a reviewer is shown for the statement."""
        warnings = [_short_line(each.warning) for each in self.operations if each.warning]
        if not self.problem:
            phrases = "; ".join(each.summary for each in self.operations) or "does nothing"
            summary = _short_line(f"{phrases[0].upper()}{phrases[1:]}.")
            # An ambiguous read is not formatted: moving a newline past a # changes a MySQL comment.
            text = self.raw.text if self.raw.problem else format_statement(self.raw.all_tokens)
            return StatementPreview(text, summary, tuple(warnings))
        words = dict.fromkeys(word.upper() for word in _DESTRUCTIVE_WORDS.findall(self.raw.text))
        mentions = f" It mentions {', '.join(words)}." if words else ""
        warnings.append(f"{self.excerpt} {self.problem}, so read it as written.{mentions}")
        return StatementPreview(self.raw.text, NOT_SUMMARISED, tuple(warnings))


def parse_statements(sql: str, budget: ParseBudget) -> Iterator[ParsedStatement]:
    """Yields each statement of the text with its operations, or with why it was not parsed."""
    for raw in split_statements(sql, budget):
        problem = raw.problem
        # A lone statement with an ambiguous # or quote may still prove to be a harmless read.
        if not problem or raw.text == sql.strip(WHITESPACE):
            if not _spend_budget(raw, budget):
                problem = problem or ParseProblem.TOO_LONG
            # A summary says "reads" only where the policy's `sql_writes` would agree.
            elif (tables := tables_read(raw.text)) is not None:
                read = SqlOperation(f"reads {', '.join(tables) or 'no table'}")
                yield ParsedStatement(raw, (read,))
                continue
        try:
            operations = () if problem else _parse_operations(raw)
        except SqlParseError:
            problem = ParseProblem.UNPARSED
        except AmbiguousSql:
            problem = ParseProblem.AMBIGUOUS
        if problem:
            operations = tuple(_find_updates_and_deletes(raw.tokens))
        yield ParsedStatement(raw, operations, problem)


def _spend_budget(raw: RawStatement, budget: ParseBudget) -> bool:
    """Counts a statement against the token limit for sqlglot. Returns False if it is over."""
    if TokenCursor(raw.tokens).key in _DML_STARTS:
        if len(raw.all_tokens) > budget.sqlglot_tokens:
            return False
        budget.sqlglot_tokens -= len(raw.all_tokens)
    return True


def _parse_operations(raw: RawStatement) -> tuple[SqlOperation, ...]:
    if not (cursor := TokenCursor(raw.tokens)):
        return ()
    if cursor.key in _DML_STARTS:
        operations = tuple(_parse_dml(raw))
    else:
        # CREATE TABLE AS may hold a DELETE.
        operations = (*_parse_ddl(cursor), *_find_updates_and_deletes(raw.tokens))
    # SQL Server needs no semicolon, so a summary of the first statement could hide a second.
    if _has_second_verb(raw):
        raise AmbiguousSql
    return operations


def _has_second_verb(raw: RawStatement) -> bool:
    keys = [token.key for token in raw.tokens]
    verbs = sum(
        key in _VERBS and before not in _BEFORE_CLAUSE_VERB for before, key in pairwise(keys)
    )
    is_own_verb = keys[0] == "WITH" and "SELECT" not in takewhile(lambda k: k not in _VERBS, keys)
    return verbs > is_own_verb


def _short_line(text: str) -> str:
    """Shortens text to one line, so that a quoted name cannot imitate the next line of a card."""
    return single_line(shorten(text, _MAX_SENTENCE_CHARS))


# Queries and row changes


def _parse_dml(raw: RawStatement) -> list[SqlOperation]:
    """Returns the operations of an INSERT, UPDATE, DELETE or MERGE, or of a query with effects."""
    from sqlglot import exp

    from hitl.previews.sql.parser import parse_statement

    tree = parse_statement(raw)
    found = list(_find_updates_and_deletes(raw.tokens))
    if len(found) < len(list(tree.find_all(exp.Delete))):
        raise SqlParseError
    for insert in tree.find_all(exp.Insert):
        if isinstance(insert.parent, exp.When):  # A branch of a MERGE has no table of its own.
            continue
        rows = insert.expression.expressions if isinstance(insert.expression, exp.Values) else []
        count = {0: "rows", 1: "1 row"}.get(len(rows), f"{len(rows):,} rows")
        conflict = insert.args.get("conflict")
        upsert = ", or updates those already there" if conflict and conflict.expressions else ""
        found.append(SqlOperation(f"inserts {count} into {_table_name(insert.this)}{upsert}"))
    for merge in tree.find_all(exp.Merge):
        deletes = any(token.key == "DELETE" for token in raw.all_tokens)
        warning = f"MERGE may delete rows of {_table_name(merge.this)}." if deletes else None
        found.append(SqlOperation(f"merges rows into {_table_name(merge.this)}", warning))
    for table in map(_table_name, tree.find_all(exp.Into)):
        summary = f"creates table {table} from a query"
        found.append(SqlOperation(summary, unknown=f"the columns of {table}"))
    # A function that is not known to be safe may do anything, like `setval` or a user's function.
    functions = dict.fromkeys(call.name for call in tree.find_all(exp.Anonymous))
    calls = ", ".join(name for name in functions if name.lower() not in SAFE_IN_SOME_DIALECT)
    if not found:
        if not isinstance(tree, exp.Query | exp.Values) or tree.find(exp.NextValueFor):
            raise SqlParseError
        require_unambiguous(raw.text)
        ctes = {cte.alias for cte in tree.find_all(exp.CTE)}
        tables = dict.fromkeys(map(_table_name, tree.find_all(exp.Table)))
        names = ", ".join(table for table in tables if table and table not in ctes)
        if tree.find(exp.Lock):
            found.append(SqlOperation(f"locks rows of {names or 'no table'}"))
        elif not calls:
            found.append(SqlOperation(f"queries {names or 'no table'}, and may do more than read"))
        elif names:
            found.append(SqlOperation(f"queries {names}"))
    if calls:
        found.append(SqlOperation(f"calls {calls}", unknown=f"what {calls} may do"))
    return found


def _find_updates_and_deletes(tokens: Sequence[Token]) -> Iterator[SqlOperation]:
    """Yields each UPDATE and DELETE at any depth, even in a statement that cannot be parsed."""
    for index, token in enumerate(tokens):
        yield from _find_updates_and_deletes(token.children)
        if token.key in ("UPDATE", "DELETE") and (
            index == 0 or tokens[index - 1].key in _BEFORE_NESTED_VERB
        ):
            with suppress(SqlParseError):
                yield _parse_update_or_delete(token.key, TokenCursor(tokens, index + 1))
            # A statement has one verb, and looking for more would take quadratic time.
            for later in tokens[index + 1 :]:
                yield from _find_updates_and_deletes(later.children)
            return


def _parse_update_or_delete(verb: str, cursor: TokenCursor) -> SqlOperation:
    cursor.accept("FROM")
    cursor.accept("ONLY")
    table = str(cursor.read_name())
    if verb == "UPDATE":
        cursor.read_until({"SET"})
        assignments = TokenCursor(cursor.read_until({"WHERE"}), 1).split()
        columns = ", ".join(assignment[0].text for assignment in assignments if assignment)
        action, effect = f"updates {columns} in", "changes"
    else:
        if any(token.key == "JOIN" for token in cursor.read_until({"WHERE"})):
            table += " that the join gives"
        action, effect = "deletes", "removes"
    condition = cursor.read_until(_AFTER_WHERE)[1:]
    if condition and not _is_always_true(condition):
        where = shorten(join_tokens(condition), _MAX_CONDITION_CHARS)
        return SqlOperation(f"{action} rows of {table} where {where}")
    cause = "a WHERE that is always true" if condition else "no WHERE"
    warning = f"{verb} with {cause} {effect} every row of {table}."
    return SqlOperation(f"{action} every row of {table}", warning)


def _is_always_true(condition: Sequence[Token]) -> bool:
    """Returns whether the condition, or one side of an OR in it, is like `true` or `1 = 1`."""
    for alternative in TokenCursor(condition).split("OR"):
        match alternative:
            case [only] if only.key == "TRUE" or only.text == "1":
                return True
            case [only] if only.key == "(" and _is_always_true(only.children):
                return True
            case [left, operator, right] if operator.key == "=" and left.text == right.text != "?":
                return True
    return False


def _table_name(node: "exp.Expr") -> str:
    from sqlglot import exp

    table = node.find(exp.Table)
    return ".".join(filter(None, [table.db, table.name])) if table else ""


# Schema changes and transaction control


def _parse_ddl(cursor: TokenCursor) -> Iterator[SqlOperation]:
    if cursor.accept("ALTER TABLE"):
        yield from _parse_alter_table(cursor)
    elif cursor.accept("CREATE"):
        yield _parse_create(cursor)
    elif cursor.accept("DROP"):
        yield from _parse_drop(cursor)
    elif cursor.accept("TRUNCATE TABLE", "TRUNCATE"):
        names = ", ".join(map(str, cursor.read_names()))
        cursor.accept("RESTART IDENTITY", "CONTINUE IDENTITY")
        others = ", and of every table with a foreign key to them" * _accept_cascade(cursor)
        yield SqlOperation(f"empties {names}", f"TRUNCATE removes every row of {names}{others}.")
    elif verb := cursor.accept("BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK"):
        cursor.accept("TRANSACTION", "WORK")
        summary = {"COMMIT": "commits", "ROLLBACK": "rolls back"}.get(verb, "begins a transaction")
        yield SqlOperation(summary, unknown="what ROLLBACK undoes" if verb == "ROLLBACK" else None)
    elif cursor.accept("SET LOCAL", "SET") and (setting := cursor.accept(*_HARMLESS_SETTINGS)):
        yield SqlOperation(f"sets {setting.lower()} {cursor.read_rest()}")
    elif cursor.accept("COMMENT ON") and (kind := cursor.accept("COLUMN", *_OBJECT_KINDS)):
        yield SqlOperation(f"comments on {kind.lower()} {cursor.read_name()}")
        cursor.read_rest()
    else:
        raise SqlParseError
    cursor.expect_end()


def _parse_create(cursor: TokenCursor) -> SqlOperation:
    verb = "creates or replaces" if cursor.accept("OR REPLACE") else "creates"
    is_unique = cursor.accept("UNIQUE", "UNLOGGED") == "UNIQUE"
    # Functions, triggers and rules are left out, because one line cannot say what they will do.
    if not (kind := cursor.accept("TABLE", "INDEX", "VIEW", "SEQUENCE", "TYPE", "EXTENSION")):
        raise SqlParseError
    cursor.accept("CONCURRENTLY")
    if_not_exists = bool(cursor.accept("IF NOT EXISTS"))
    if kind == "TABLE":
        return _parse_create_table(cursor, if_not_exists)
    if kind == "INDEX":
        cursor.read_until({"ON"})
        cursor.accept("ON ONLY", "ON")
        summary = f"creates {'a unique' if is_unique else 'an'} index on {cursor.read_name()}"
    else:
        summary = f"{verb} {kind.lower()} {cursor.read_name()}"
    cursor.read_rest()
    return SqlOperation(summary)


def _parse_create_table(cursor: TokenCursor, if_not_exists: bool) -> SqlOperation:
    table = cursor.read_name()
    elements = list(TokenCursor(cursor.read().children).split()) if cursor.key == "(" else None
    later_keys = {token.key for token in cursor.read_until(())}
    is_like = any(TokenCursor(element).key == "LIKE" for element in elements or ())
    if elements is None or is_like or later_keys & {"AS", "INHERITS"}:
        summary = f"creates table {table} from a query or another table"
        return SqlOperation(summary, table=table, unknown=f"the columns of {table}")
    columns: dict[str, Column] = {}
    primary_key: list[str] = []
    for element in elements:
        if _is_constraint(element):
            primary_key += _primary_key_columns(element)
        else:
            name, column = _parse_column(TokenCursor(element))
            columns[name.parts[-1]] = column
    for key in columns.keys() & primary_key:
        columns[key] = replace(columns[key], not_null=True)
    summary = f"creates table {table} ({', '.join(columns)})"
    return SqlOperation(summary, table=table, effect=CreateTable(columns, if_not_exists))


def _parse_drop(cursor: TokenCursor) -> Iterator[SqlOperation]:
    if not (kind := cursor.accept(*_OBJECT_KINDS).lower()):
        raise SqlParseError
    cursor.accept("CONCURRENTLY")
    if_exists = bool(cursor.accept("IF EXISTS"))
    names = cursor.read_names()
    owner = f" on {cursor.read_name()}" if cursor.accept("ON") else ""
    cascades = _accept_cascade(cursor)
    data = " with its data" if kind in ("table", "database") else ""
    for name in names:
        target = f"{kind} {name}{owner}"
        yield SqlOperation(
            f"drops {target}",
            f"DROP removes {target}{data}{_AND_DEPENDENTS * cascades}.",
            table=name if kind == "table" else None,
            effect=DropTable(if_exists) if kind == "table" else None,
            unknown=f"what depends on {target}" if cascades else None,
        )


def _parse_alter_table(cursor: TokenCursor) -> Iterator[SqlOperation]:
    if_exists = bool(cursor.accept("IF EXISTS"))
    cursor.accept("ONLY")
    table = cursor.read_name()
    cursor.accept("*")
    if not cursor:
        raise SqlParseError
    for action in cursor.split():
        try:
            operation = _parse_alter_action(table, action)
        except SqlParseError:
            text = f"{join_tokens(action)} on {table}"
            operation = SqlOperation(f"alters {table}", f"Not summarised: {text}.", unknown=text)
        yield replace(operation, table=table, if_exists=if_exists)


def _parse_alter_action(table: QualifiedName, action: Sequence[Token]) -> SqlOperation:
    cursor = TokenCursor(action)
    if cursor.accept("ADD"):
        if _is_constraint(action[1:]):
            effect = AlterColumns(tuple(_primary_key_columns(action)), {"not_null": True})
            uses_index = any(token.key == "PRIMARY" for token in action) and not effect.names
            unknown = f"which columns of {table} become NOT NULL" if uses_index else None
            summary = f"adds {cursor.read_rest()} to {table}"
            return SqlOperation(summary, effect=effect, unknown=unknown)
        cursor.accept("COLUMN")
        if_not_exists = bool(cursor.accept("IF NOT EXISTS"))
        name, column = _parse_column(cursor)
        summary = f"adds column {table}.{name} ({column.type})"
        return SqlOperation(summary, effect=AddColumn(name.parts[-1], column, if_not_exists))
    if cursor.accept("DROP"):
        return _parse_drop_action(table, cursor)
    if cursor.accept("RENAME TO"):
        new = cursor.read_name()
        cursor.expect_end()
        return SqlOperation(f"renames table {table} to {new}", effect=RenameTable(new.parts[-1]))
    if cursor.accept("RENAME CONSTRAINT"):
        return SqlOperation(f"renames a constraint of {table}")
    if cursor.accept("RENAME COLUMN", "RENAME"):
        name, _, new = cursor.read_name(), cursor.accept("TO"), cursor.read_name()
        cursor.expect_end()
        summary = f"renames column {table}.{name} to {new}"
        return SqlOperation(summary, effect=RenameColumn(name.parts[-1], new.parts[-1]))
    if cursor.accept("ALTER COLUMN", "ALTER"):
        name = cursor.read_name()
        summary, changes = _parse_column_changes(cursor, f"column {table}.{name}")
        return SqlOperation(summary, effect=AlterColumns((name.parts[-1],), changes))
    if cursor.accept(*_TABLE_ACTIONS):
        return SqlOperation(f"alters {table}: {join_tokens(action)}")
    raise SqlParseError


def _parse_drop_action(table: QualifiedName, cursor: TokenCursor) -> SqlOperation:
    is_constraint = cursor.accept("CONSTRAINT", "COLUMN") == "CONSTRAINT"
    if_exists = bool(cursor.accept("IF EXISTS"))
    name = cursor.read_name()
    cascades = _accept_cascade(cursor)
    cursor.expect_end()
    if is_constraint:
        target = f"constraint {name} of {table}"
        return SqlOperation(
            f"drops {target}", f"DROP removes {target}{_AND_DEPENDENTS * cascades}."
        )
    return SqlOperation(
        f"drops column {table}.{name}",
        f"DROP removes column {table}.{name} with its data{_AND_DEPENDENTS * cascades}.",
        effect=DropColumn(name.parts[-1], if_exists),
        unknown=f"what depends on {table}.{name}" if cascades else None,
    )


def _parse_column_changes(cursor: TokenCursor, column: str) -> tuple[str, ColumnChanges]:
    """Parses what follows `ALTER COLUMN name`, and returns a summary and the changes."""
    if cursor.accept("SET DATA TYPE", "TYPE") and (
        new_type := join_tokens(cursor.read_until({"USING", "COLLATE"}))
    ):
        return f"changes the type of {column} to {new_type}", {"type": new_type}
    if cursor.accept("SET DEFAULT") and (default := cursor.read_rest()):
        return f"sets the default of {column} to {default}", {"default": default}
    phrase = cursor.accept("DROP DEFAULT", "SET NOT NULL", "DROP NOT NULL")
    if cursor or not phrase:
        raise SqlParseError
    if phrase == "DROP DEFAULT":
        return f"removes the default of {column}", {"default": None}
    not_null = phrase == "SET NOT NULL"
    return f"makes {column} {'NOT NULL' if not_null else 'nullable'}", {"not_null": not_null}


def _parse_column(cursor: TokenCursor) -> tuple[QualifiedName, Column]:
    name, column = cursor.read_name(), Column(join_tokens(cursor.read_until(_COLUMN_OPTIONS)))
    if not column.type:
        raise SqlParseError
    while cursor:
        if cursor.accept("NOT NULL", "PRIMARY KEY"):
            column = replace(column, not_null=True)
        elif cursor.accept("GENERATED ALWAYS AS IDENTITY", "GENERATED BY DEFAULT AS IDENTITY"):
            column = replace(column, not_null=True, generated="IDENTITY")
        elif cursor.accept("GENERATED"):
            column = replace(column, generated="GENERATED")
        elif cursor.accept("DEFAULT"):
            default = join_tokens([cursor.read(), *cursor.read_until(_COLUMN_OPTIONS)])
            column = replace(column, default=default)
        elif not cursor.accept("SET DEFAULT", "STORAGE DEFAULT", "COMPRESSION DEFAULT"):
            cursor.read()
    return name, column


def _accept_cascade(cursor: TokenCursor) -> bool:
    return cursor.accept("CASCADE", "RESTRICT") == "CASCADE"


def _is_constraint(element: Sequence[Token]) -> bool:
    cursor = TokenCursor(element)
    return cursor.key in _TABLE_CONSTRAINTS or bool(cursor.accept("EXCLUDE USING", "EXCLUDE ("))


def _primary_key_columns(constraint: Sequence[Token]) -> list[str]:
    cursor = TokenCursor(constraint)
    cursor.read_until({"PRIMARY"})
    if cursor.accept("PRIMARY KEY") and cursor.key == "(":
        return [name.parts[-1] for name in TokenCursor(cursor.read().children).read_names()]
    return []
