"""A statement that was built once, made ready to be sent with next to no work."""

import hashlib
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa

Convert = Callable[[Any], Any]
Statement = sa.Select[*tuple[Any, ...]] | sa.Insert | sa.Update | sa.Delete


class Compiled:
    def __init__(self, statement: Statement, names: Sequence[str], dialect: sa.Dialect) -> None:
        compiler = statement.compile(dialect=dialect, column_keys=names)
        # Constants are written out, since a plan can use a partial index only if it sees them.
        constants, params = {}, {}
        for bind, name in compiler.bind_names.items():
            if name in names:
                params[name] = bind.type
            else:
                constants[name] = _literal(bind, dialect)
        template = compiler.string
        self.sql = template.replace("%%", "%%%%") % (constants | {n: f"%({n})s" for n in params})
        """With psycopg2's placeholders."""
        body = self.sql % {name: f"${number}" for number, name in enumerate(params, 1)}
        types = _listed([_type_name(each, dialect) for each in params.values()])
        self.name = f"hitl_{hashlib.sha256(f'{types}{body}'.encode()).hexdigest()[:16]}"
        self.prepare = f"PREPARE {self.name}{types} AS {body}"
        self.execute = f"EXECUTE {self.name}{_listed([f'%({name})s' for name in params])}"
        self._dialect = dialect
        self._encoders = {
            name: encode
            for name, kind in params.items()
            if (encode := kind.dialect_impl(dialect).bind_processor(dialect))
        }
        self._columns = statement.exported_columns
        self._reader: Callable[[Any], Any] | None = None

    def encoded(self, bound: Mapping[str, Any]) -> dict[str, Any]:
        return {**bound, **{name: encode(bound[name]) for name, encode in self._encoders.items()}}

    def rows(self, cursor: Any) -> list[Any]:
        if not self._columns:
            return []
        self._reader = self._reader or self._reading(cursor.description)
        return list(map(self._reader, cursor.fetchall()))

    def _reading(self, description: Sequence[Any]) -> Callable[[Any], Any]:
        dialect = self._dialect
        make = row_type(tuple(self._columns.keys()))._make
        decoders: list[tuple[int, Convert]] = [
            (place, decode)
            for place, (column, sent) in enumerate(zip(self._columns, description, strict=True))
            if (decode := column.type.dialect_impl(dialect).result_processor(dialect, sent[1]))
        ]

        def read(raw: Sequence[Any]) -> Any:
            cells = list(raw)
            for place, decode in decoders:
                cells[place] = decode(cells[place])
            return make(cells)

        return read


@lru_cache(maxsize=1024)
def compiled(statement: Statement, names: tuple[str, ...], dialect: sa.Dialect) -> Compiled:
    return Compiled(statement, names, dialect)


@cache
def row_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Row", names, rename=True)


def _literal(bind: sa.BindParameter[Any], dialect: sa.Dialect) -> str:
    if bind.required:
        raise TypeError(f"No value was given for {bind.key}.")
    constant = sa.null() if bind.value is None else sa.literal(bind.value, bind.type)
    return str(constant.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))


def _type_name(kind: sa.types.TypeEngine[Any], dialect: sa.Dialect) -> str:
    return "unknown" if isinstance(kind, sa.types.NullType) else kind.compile(dialect)


def _listed(items: list[str]) -> str:
    return f"({', '.join(items)})" if items else ""
