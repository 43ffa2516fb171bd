"""Reads tables from the user's own PostgreSQL. Names and types reach it only as bound values."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from hitl.errors import ConfigError, HitlError
from hitl.previews.sql.cursor import Name
from hitl.previews.sql.steps import Column
from hitl.store.database import for_psycopg2

Key = tuple[str, str]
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

    def locate(self, table: Name, *, new: bool = False) -> Key:
        *_, schema, name = None, *table.parts
        found = (
            None if new else self._connection.scalar(_RELATION, {"schema": schema, "name": name})
        )
        return found or schema or self.schema, str(name)

    def columns(self, key: Key) -> dict[str, Column] | None:
        """None if there is no such table."""
        rows = self._connection.execute(_COLUMNS, {"schema": key[0], "name": key[1]}).all()
        found = {
            row.attname: Column(
                row.type,
                row.attnotnull,
                None if row.attgenerated else plain_default(row.default),
                "GENERATED" if row.attgenerated else "IDENTITY" if row.attidentity else None,
            )
            for row in rows
            if row.attname
        }
        return found if rows else None

    def has_heirs(self, key: Key) -> bool:
        return bool(self._connection.scalar(_HEIRS, {"schema": key[0], "name": key[1]}))

    def as_stored(self, column: Column) -> Column:
        """As `columns` will read it once it exists."""
        if whole := _SERIALS.get(column.type.lower()):
            return Column(whole, not_null=True, default=_NEXT_VALUE)
        kind, default = self.type_of(column.type), plain_default(column.default)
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
        url = for_psycopg2(database_url)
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


def plain_default(default: str | None) -> str | None:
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
