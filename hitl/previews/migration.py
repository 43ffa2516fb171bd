"""Reads tables from the user's own PostgreSQL. Names and types reach it only as bound values.

JOINED: `hitl.migration_preview`: works out what SQL would do to tables, without running it.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import sqlalchemy as sa

from hitl.app import Preview
from hitl.errors import ConfigError, HitlError
from hitl.previews.sql.statements import (
    AddColumn,
    AlterColumns,
    Column,
    CreateTable,
    DropColumn,
    DropTable,
    RenameColumn,
    RenameTable,
    SqlOperation,
    parse_statements,
)
from hitl.previews.sql.tokenizer import ParseBudget, QualifiedName
from hitl.store.database import psycopg2_url
from hitl.text import shorten

TableKey = tuple[str, str]
"""A table's schema and name."""

_PREAMBLE = "SET LOCAL statement_timeout = 3000; SELECT current_schema()"
_RELATION = sa.text("""
    SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:name)))
""")
_COLUMNS = sa.text("""
    SELECT attname, format_type(atttypid, atttypmod) AS type, attnotnull, attidentity, attgenerated,
        pg_get_expr(adbin, adrelid) AS default
    FROM pg_class c
    LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = attnum
    WHERE c.oid = to_regclass(quote_ident(:schema) || '.' || quote_ident(:name))
        AND relkind IN ('r', 'p', 'f')
    ORDER BY attnum
""")
_HEIRS = sa.text("""
    SELECT EXISTS (SELECT FROM pg_inherits
        WHERE inhparent = to_regclass(quote_ident(:schema) || '.' || quote_ident(:name)))
""")
_TYPE = sa.text("SELECT format_type(to_regtype(:written), NULL)")

_SERIALS = {
    **dict.fromkeys(("smallserial", "serial2"), "smallint"),
    **dict.fromkeys(("serial", "serial4"), "integer"),
    **dict.fromkeys(("bigserial", "serial8"), "bigint"),
}
_NEXT_VALUE = "nextval(…)"
_CAST_LITERAL = re.compile(r"('(?:[^']|'')*+'|NULL)::[\w\" .]+(?:\([\d,]+\))?[\w ]*(?:\[\])?")
_NUMBER = re.compile(r"'(-?\d+(?:\.\d+)?)'")
_MODIFIERS = re.compile(r"\(([^()]*)\)")


class Catalog:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self.schema: str = connection.exec_driver_sql(_PREAMBLE).scalar() or "public"
        """Where a new table goes."""

    def locate(self, table: QualifiedName, *, new: bool = False) -> TableKey:
        *_, schema, name = None, *table.parts
        found = (
            None if new else self._connection.scalar(_RELATION, {"schema": schema, "name": name})
        )
        return found or schema or self.schema, str(name)

    def columns(self, key: TableKey) -> dict[str, Column] | None:
        """None if there is no such table."""
        rows = self._connection.execute(_COLUMNS, {"schema": key[0], "name": key[1]}).all()
        found = {
            row.attname: Column(
                row.type,
                row.attnotnull,
                None if row.attgenerated else normalize_default(row.default),
                "GENERATED" if row.attgenerated else "IDENTITY" if row.attidentity else None,
            )
            for row in rows
            if row.attname
        }
        return found if rows else None

    def has_heirs(self, key: TableKey) -> bool:
        return bool(self._connection.scalar(_HEIRS, {"schema": key[0], "name": key[1]}))

    def as_stored(self, column: Column) -> Column:
        """As `columns` will read it once it exists."""
        if whole := _SERIALS.get(column.type.lower()):
            return Column(whole, not_null=True, default=_NEXT_VALUE)
        kind, default = self.type_of(column.type), normalize_default(column.default)
        return Column(kind, column.not_null, default, column.generated)

    def type_of(self, written: str) -> str:
        """In PostgreSQL's spelling. One that it does not know yet stays as written."""
        try:
            with self._connection.begin_nested():
                name: str | None = self._connection.scalar(_TYPE, {"written": written})
        except (sa.exc.ProgrammingError, sa.exc.DataError, sa.exc.NotSupportedError):
            name = None
        if name is None or name.startswith("interval"):
            return written.lower() if name else written
        base, array = name.removesuffix("[]"), "[]" * name.endswith("[]")
        given = found[1].replace(" ", "") if (found := _MODIFIERS.search(written)) else ""
        if base in ("character", "bit"):
            given = given or "1"
        if not given or base in ("real", "double precision"):
            return name
        if base == "numeric" and "," not in given:
            given += ",0"
        if base.startswith("time"):
            return base.replace(" ", f"({given}) ", 1) + array
        return f"{base}({given}){array}"


@contextmanager
def open_catalog(database_url: str) -> Iterator[Catalog]:
    try:
        url = psycopg2_url(database_url)
    except ConfigError:
        example = "postgresql://user:password@host:5432/name"
        raise ConfigError(f"migration_preview takes a URL like {example}.") from None
    engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)
    try:
        with engine.connect() as connection:
            yield Catalog(connection.execution_options(postgresql_readonly=True))
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        raise HitlError(f"The database's tables could not be read: {cause}") from None


def normalize_default(default: str | None) -> str | None:
    """Without what PostgreSQL adds to it, so that `'new'` and `'new'::text` read the same."""
    if default is None:
        return None
    if found := _CAST_LITERAL.fullmatch(default):
        default = found[1]
    if found := _NUMBER.fullmatch(default):
        return found[1]
    match default.lower():
        case "null":
            return None
        case "true" | "false" | "now()" | "gen_random_uuid()" as word:
            return word
        case "current_timestamp" | "current_date" | "current_user":
            return default.upper()
    return (
        _NEXT_VALUE if re.fullmatch(r"nextval\('[^']*_seq\d*\"?'::regclass\)", default) else default
    )


Tables = dict[TableKey, dict[str, Column] | None]

_PART_CHARS = 300


def migration_preview(database_url: str, sql: str) -> Preview:
    """The columns of each table that `sql` creates, alters or drops, before and after.

    It reads the catalog of that PostgreSQL database in a read-only transaction, and never sends
    it the SQL. The summary says what could not be worked out.
    """
    readings = list(parse_statements(sql, ParseBudget()))
    with open_catalog(database_url) as catalog:
        plan = _Plan(catalog)
        for reading in readings:
            if reading.trouble:
                plan.unknown.append(f"what {reading.opening} does")
            for step in reading.steps:
                plan.take(step)
    summary = _sentence("", [step.words for each in readings for step in each.steps])
    notes = _sentence("not worked out: ", plan.unknown), _sentence("it may fail: ", plan.obstacles)
    return Preview(
        summary=" ".join(filter(None, [summary, *notes])) or "There is no statement.",
        before=_described(plan.before, catalog.schema),
        after=_described(plan.after, catalog.schema),
    )


class _Plan:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.before: Tables = {}
        self.after: Tables = {}
        self.unknown: list[str] = []
        self.obstacles: list[str] = []

    def take(self, step: SqlOperation) -> None:
        if step.unknown:
            self.unknown.append(step.unknown)
        if step.table is None:
            return
        key = self._catalog.locate(step.table, new=isinstance(step.effect, CreateTable))
        columns = self._columns(key)
        match step.effect:
            case CreateTable(new, _) if columns is None:
                self.after[key] = {name: self._catalog.as_stored(new[name]) for name in new}
            case CreateTable(_, if_missing):
                self._expect(if_missing, f"table {step.table} exists")
            case DropTable(if_there):
                self._expect(if_there or columns is not None, f"there is no table {step.table}")
                self.after[key] = None
            case _ if columns is None:
                is_excused = step.if_there or bool(self.unknown)
                self._expect(is_excused, f"there is no table {step.table}")
                if not step.if_there and step.effect and self.unknown:
                    self.unknown.append(f"the columns of {step.table}")
            case RenameTable(to):
                if self._expect(self._columns((key[0], to)) is None, f"table {to} exists"):
                    self.after[key], self.after[key[0], to] = None, columns
            case _:
                self.after[key] = self._altered(step, dict(columns or {}))

    def _columns(self, key: TableKey) -> dict[str, Column] | None:
        if key not in self.before:
            self.before[key] = self.after[key] = self._catalog.columns(key)
            if self._catalog.has_heirs(key):
                self.unknown.append(f"the partitions or children of {key[1]}")
        return self.after[key]

    def _altered(self, step: SqlOperation, columns: dict[str, Column]) -> dict[str, Column]:
        def has(name: str, *, or_else: bool = False) -> bool:
            self._expect(name in columns or or_else, f"{step.table} has no column {name}")
            return name in columns

        def lacks(name: str, *, or_else: bool = False) -> bool:
            self._expect(name not in columns or or_else, f"{step.table} has a column {name}")
            return name not in columns

        match step.effect:
            case AddColumn(name, column, if_missing) if lacks(name, or_else=if_missing):
                columns[name] = self._catalog.as_stored(column)
            case DropColumn(name, if_there) if has(name, or_else=if_there):
                del columns[name]
            case RenameColumn(name, to) if has(name) and lacks(to):
                return {to if each == name else each: columns[each] for each in columns}
            case AlterColumns(names, values):
                if "type" in values:
                    values = {"type": self._catalog.type_of(values["type"])}
                elif "default" in values:
                    values = {"default": normalize_default(values["default"])}
                for name in filter(has, names):
                    columns[name] = replace(columns[name], **values)
        return columns

    def _expect(self, holds: bool, otherwise: str) -> bool:
        if not holds:
            self.obstacles.append(otherwise)
        return holds


def _described(tables: Tables, usual_schema: str) -> dict[str, dict[str, str]]:
    """Nothing that changes by itself, such as a count of rows: `before` is checked again."""
    return {
        table if schema == usual_schema and "." not in table else f"{schema}.{table}": {
            name: _definition(column) for name, column in columns.items()
        }
        for (schema, table), columns in tables.items()
        if columns is not None
    }


def _definition(column: Column) -> str:
    default = column.default and f"DEFAULT {column.default}"
    parts = column.type, "NOT NULL" * column.not_null, default, column.generated
    return " ".join(filter(None, parts))


def _sentence(opening: str, parts: list[str]) -> str:
    text = " ".join(shorten("; ".join(dict.fromkeys(parts)), _PART_CHARS).split())
    return text and f"{(opening + text)[0].upper()}{(opening + text)[1:]}."
