"""A statement that was built once, made ready to be sent with next to no work.

JOINED: One connection, spoken to in as few round trips as can be.

A round trip costs more than most of our statements, and so does planning one. So what needs no
answer waits to go with the next statement that does, and each connection keeps its plans.
"""

import hashlib
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeVarTuple, cast, overload

import psycopg2
import sqlalchemy as sa
from psycopg2.extensions import TRANSACTION_STATUS_IDLE
from sqlalchemy.sql.selectable import TypedReturnsRows

Convert = Callable[[Any], Any]
SqlStatement = sa.Select[*tuple[Any, ...]] | sa.Insert | sa.Update | sa.Delete


class PreparedStatement:
    def __init__(self, statement: SqlStatement, names: Sequence[str], dialect: sa.Dialect) -> None:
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
def prepare_statement(
    statement: SqlStatement, names: tuple[str, ...], dialect: sa.Dialect
) -> PreparedStatement:
    return PreparedStatement(statement, names, dialect)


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


Cells = TypeVarTuple("Cells")

TIMEOUTS = "SET LOCAL lock_timeout = 5000; SET LOCAL statement_timeout = 30000"

_PLANS = "hitl_plans"


class PipelinedConnection:
    """We send BEGIN and COMMIT ourselves, since psycopg2 gives each a round trip of its own."""

    def __init__(self, connection: sa.Connection, dialect: sa.Dialect) -> None:
        self._connection = connection
        self._dialect = dialect
        pooled = connection.connection
        self._driver = cast(Any, pooled.dbapi_connection)
        self._driver.autocommit = True
        self._cursor = self._driver.cursor()
        self._waiting: list[bytes] = []
        if _PLANS not in pooled.info:
            pooled.info[_PLANS] = set() if self._is_direct() else None
        self._plans: set[str] | None = pooled.info[_PLANS]

    def queue_sql(self, sql: str) -> None:
        self._waiting.append(sql.encode())

    def queue(self, statement: SqlStatement, bound: Mapping[str, Any]) -> PreparedStatement:
        """It is sent with whatever is next asked, and any error is raised there."""
        ready = prepare_statement(statement, tuple(bound), self._dialect)
        sql = ready.sql if self._plans is None else ready.execute
        if self._plans is not None and ready.name not in self._plans:
            # Apart, so that we know whether it exists: a rollback does not undo it.
            self._run(f"{TIMEOUTS}; {ready.prepare}")
            self._plans.add(ready.name)
        self._waiting.append(self._cursor.mogrify(sql, ready.encoded(bound)))
        return ready

    def fetch(self, statement: SqlStatement, bound: Mapping[str, Any]) -> list[Any]:
        ready = self.queue(statement, bound)
        self.flush()
        return ready.rows(self._cursor)

    @overload
    def execute(
        self, statement: TypedReturnsRows[*Cells], bound: Any = None
    ) -> sa.CursorResult[*Cells]: ...

    @overload
    def execute(
        self, statement: sa.Executable, bound: Any = None
    ) -> sa.CursorResult[*tuple[Any, ...]]: ...

    def execute(self, statement: Any, bound: Any = None) -> Any:
        """Through SQLAlchemy, for a statement that is built for the occasion."""
        self.flush()
        return self._connection.execute(statement, bound)

    def flush(self) -> None:
        if self._waiting:
            sql, self._waiting = b"; ".join(self._waiting), []
            self._run(sql)

    def close(self) -> None:
        """Rolls back what was not committed."""
        try:
            if self._driver.info.transaction_status != TRANSACTION_STATUS_IDLE:
                self._cursor.execute("ROLLBACK")
            self._driver.autocommit = False
        except psycopg2.Error:
            self._connection.invalidate()

    def discard(self) -> None:
        """Closes this connection with no rollback, and has the pool replace its others too."""
        self._driver.close()
        # SQLAlchemy does the second when it finds a connection closed.
        with suppress(sa.exc.DBAPIError):
            self._connection.exec_driver_sql("SELECT 1")

    def _is_direct(self) -> bool:
        """A pooler makes up a process id, and would give our plans to its other clients."""
        self._run("SELECT pg_backend_pid()")
        return bool(self._cursor.fetchone()[0] == self._driver.info.backend_pid)

    def _run(self, sql: str | bytes) -> None:
        try:
            self._cursor.execute(sql)
        except psycopg2.Error as error:
            lost = bool(self._driver.closed)
            if lost:
                self.discard()
            elif lost := error.diag.source_function == "RevalidateCachedQuery":
                # A migration has changed what a plan returns, and it would fail for good.
                self._connection.invalidate()
            raise sa.exc.DBAPIError.instance(
                None, None, error, psycopg2.Error, connection_invalidated=lost
            ) from error
