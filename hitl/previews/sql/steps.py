"""What a statement does, in words and to the columns of a table."""

from dataclasses import dataclass
from typing import Any

from hitl.previews.sql.cursor import Name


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
class Step:
    words: str
    """Like "drops column note". Empty if it only warns."""
    warning: str | None = None
    table: Name | None = None
    """The one whose definition it may change."""
    effect: Effect | None = None
    unknown: str | None = None
    """What else it may do to columns, which cannot be told from its text."""
    if_there: bool = False
    """It does nothing if the table is missing."""
