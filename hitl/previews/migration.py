"""`hitl.migration_preview`: works out what SQL would do to tables, without running it."""

from dataclasses import replace

from hitl.app import Preview
from hitl.previews.catalog import Catalog, Key, open_catalog, plain_default
from hitl.previews.sql.reading import read
from hitl.previews.sql.steps import (
    AddColumn,
    AlterColumns,
    Column,
    CreateTable,
    DropColumn,
    DropTable,
    RenameColumn,
    RenameTable,
    Step,
)
from hitl.previews.sql.tokens import Budget
from hitl.text import brief

Tables = dict[Key, dict[str, Column] | None]

_PART_CHARS = 300


def migration_preview(database_url: str, sql: str) -> Preview:
    """The columns of each table that `sql` creates, alters or drops, before and after.

    It reads the catalog of that PostgreSQL database in a read-only transaction, and never sends
    it the SQL. The summary says what could not be worked out.
    """
    readings = list(read(sql, Budget()))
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

    def take(self, step: Step) -> None:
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

    def _columns(self, key: Key) -> dict[str, Column] | None:
        if key not in self.before:
            self.before[key] = self.after[key] = self._catalog.columns(key)
            if self._catalog.has_heirs(key):
                self.unknown.append(f"the partitions or children of {key[1]}")
        return self.after[key]

    def _altered(self, step: Step, columns: dict[str, Column]) -> dict[str, Column]:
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
                    values = {"default": plain_default(values["default"])}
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
    text = " ".join(brief("; ".join(dict.fromkeys(parts)), _PART_CHARS).split())
    return text and f"{(opening + text)[0].upper()}{(opening + text)[1:]}."
