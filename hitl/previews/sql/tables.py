"""Reads CREATE TABLE and ALTER TABLE."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hitl.previews.sql.cursor import Cursor, Name, NotUnderstood
from hitl.previews.sql.steps import (
    AddColumn,
    AlterColumns,
    Column,
    CreateTable,
    DropColumn,
    RenameColumn,
    RenameTable,
    Step,
)
from hitl.previews.sql.tokens import Token, spelled

_OF_A_TABLE = {"CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK"}
_OF_A_COLUMN = {
    *_OF_A_TABLE,
    *("NOT", "NULL", "DEFAULT", "REFERENCES", "GENERATED", "COLLATE", "COMPRESSION", "STORAGE"),
}
_LEAVE_COLUMNS = ("OWNER TO", "VALIDATE CONSTRAINT", "ENABLE", "FORCE", "SET TABLESPACE", "SET (")


def create(table: Name, at: Cursor, if_missing: bool) -> Step:
    elements = list(Cursor(at.next().inner).parts()) if at.key == "(" else None
    keys = {each.key for each in at.until()}
    is_like = any(Cursor(each).key == "LIKE" for each in elements or ())
    if elements is None or is_like or keys & {"AS", "INHERITS"}:
        words = f"creates table {table} from a query or another table"
        return Step(words, table=table, unknown=f"the columns of {table}")
    columns: dict[str, Column] = {}
    primary: list[str] = []
    for element in elements:
        if _is_constraint(element):
            primary += _primary_key(element)
        else:
            name, column = _column(Cursor(element))
            columns[name.parts[-1]] = column
    for key in columns.keys() & primary:
        columns[key] = replace(columns[key], not_null=True)
    words = f"creates table {table} ({', '.join(columns)})"
    return Step(words, table=table, effect=CreateTable(columns, if_missing))


def alter(at: Cursor) -> Iterator[Step]:
    if_there = bool(at.take("IF EXISTS"))
    at.take("ONLY")
    table = at.name()
    at.take("*")
    if not at:
        raise NotUnderstood
    for action in at.parts():
        try:
            step = _action(table, action)
        except NotUnderstood:
            what = f"{spelled(action)} on {table}"
            step = Step(f"alters {table}", f"Not summarised: {what}.", unknown=what)
        yield replace(step, table=table, if_there=if_there)


def _action(table: Name, action: Sequence[Token]) -> Step:
    at = Cursor(action)
    if at.take("ADD"):
        if _is_constraint(action[1:]):
            effect = AlterColumns(tuple(_primary_key(action)), {"not_null": True})
            by_index = any(each.key == "PRIMARY" for each in action) and not effect.names
            unknown = f"which columns of {table} become NOT NULL" if by_index else None
            return Step(f"adds {at.rest()} to {table}", effect=effect, unknown=unknown)
        at.take("COLUMN")
        if_missing = bool(at.take("IF NOT EXISTS"))
        name, column = _column(at)
        words = f"adds column {table}.{name} ({column.type})"
        return Step(words, effect=AddColumn(name.parts[-1], column, if_missing))
    if at.take("DROP"):
        return _drop(table, at)
    if at.take("RENAME TO"):
        to = at.name()
        at.end()
        return Step(f"renames table {table} to {to}", effect=RenameTable(to.parts[-1]))
    if at.take("RENAME CONSTRAINT"):
        return Step(f"renames a constraint of {table}")
    if at.take("RENAME COLUMN", "RENAME"):
        name, _, to = at.name(), at.take("TO"), at.name()
        at.end()
        words = f"renames column {table}.{name} to {to}"
        return Step(words, effect=RenameColumn(name.parts[-1], to.parts[-1]))
    if at.take("ALTER COLUMN", "ALTER"):
        name = at.name()
        words, values = _alteration(at, f"column {table}.{name}")
        return Step(words, effect=AlterColumns((name.parts[-1],), values))
    if at.take(*_LEAVE_COLUMNS):
        return Step(f"alters {table}: {spelled(action)}")
    raise NotUnderstood


def _drop(table: Name, at: Cursor) -> Step:
    is_constraint = at.take("CONSTRAINT", "COLUMN") == "CONSTRAINT"
    if_there = bool(at.take("IF EXISTS"))
    name = at.name()
    cascades = at.take("CASCADE", "RESTRICT") == "CASCADE"
    at.end()
    also = ", and all that depends on it" * cascades
    if is_constraint:
        what = f"constraint {name} of {table}"
        return Step(f"drops {what}", f"DROP removes {what}{also}.")
    return Step(
        f"drops column {table}.{name}",
        f"DROP removes column {table}.{name} with its data{also}.",
        effect=DropColumn(name.parts[-1], if_there),
        unknown=f"what depends on {table}.{name}" if cascades else None,
    )


def _alteration(at: Cursor, column: str) -> tuple[str, dict[str, Any]]:
    if at.take("SET DATA TYPE", "TYPE") and (kind := spelled(at.until({"USING", "COLLATE"}))):
        return f"changes the type of {column} to {kind}", {"type": kind}
    if at.take("SET DEFAULT") and (default := at.rest()):
        return f"sets the default of {column} to {default}", {"default": default}
    phrase = at.take("DROP DEFAULT", "SET NOT NULL", "DROP NOT NULL")
    if at or not phrase:
        raise NotUnderstood
    if phrase == "DROP DEFAULT":
        return f"removes the default of {column}", {"default": None}
    not_null = phrase == "SET NOT NULL"
    return f"makes {column} {'NOT NULL' if not_null else 'nullable'}", {"not_null": not_null}


def _column(at: Cursor) -> tuple[Name, Column]:
    name, column = at.name(), Column(spelled(at.until(_OF_A_COLUMN)))
    if not column.type:
        raise NotUnderstood
    while at:
        if at.take("NOT NULL", "PRIMARY KEY"):
            column = replace(column, not_null=True)
        elif at.take("GENERATED ALWAYS AS IDENTITY", "GENERATED BY DEFAULT AS IDENTITY"):
            column = replace(column, not_null=True, generated="IDENTITY")
        elif at.take("GENERATED"):
            column = replace(column, generated="GENERATED")
        elif at.take("DEFAULT"):
            column = replace(column, default=spelled([at.next(), *at.until(_OF_A_COLUMN)]))
        elif not at.take("SET DEFAULT", "STORAGE DEFAULT", "COMPRESSION DEFAULT"):
            at.next()
    return name, column


def _is_constraint(element: Sequence[Token]) -> bool:
    at = Cursor(element)
    return at.key in _OF_A_TABLE or bool(at.take("EXCLUDE USING", "EXCLUDE ("))


def _primary_key(constraint: Sequence[Token]) -> list[str]:
    at = Cursor(constraint)
    at.until({"PRIMARY"})
    if at.take("PRIMARY KEY") and at.key == "(":
        return [each.parts[-1] for each in Cursor(at.next().inner).names()]
    return []
