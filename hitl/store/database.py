"""Connections and transactions. Nothing outlives a transaction, so PgBouncer may pool them.

Building a statement costs more than running it, so those between a decision and its tool are
built once, with `bindparam`.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial
from typing import Any, TypeVar, cast

import sqlalchemy as sa
from sqlalchemy.sql.selectable import TypedReturnsRows

from hitl.errors import ConfigError, DatabaseUnavailable
from hitl.store.tables import Row

R = TypeVar("R", bound=Row)
T = TypeVar("T")

Doorbell = Callable[[list[tuple[int, str]]], None]
"""Tells workers the ids and kinds of due jobs. It may fail, silently and quickly."""

DEFAULT_LEASE = timedelta(seconds=30)

_TIMEOUTS = "SET LOCAL lock_timeout = 5000; SET LOCAL statement_timeout = 30000; "
_CONNECTION_DEFAULTS = {
    "connect_timeout": "3",
    "application_name": "hitl",
    "keepalives_idle": "30",
    "tcp_user_timeout": "15000",
}


class Tx:
    """One transaction."""

    def __init__(self, connection: sa.Connection, now: datetime, ring_after: timedelta) -> None:
        self.now = now
        """The database's clock as the transaction began."""
        self.ring_after = ring_after
        self.execute = connection.execute
        self.rings: list[tuple[int, str]] = []
        self.before_commit: list[Callable[[], None]] = []
        self._appended: dict[type[Row], list[dict[str, Any]]] = defaultdict(list)

    def all(self, statement: TypedReturnsRows[R], **bound: Any) -> list[R]:
        return cast(list[R], self.execute(statement, bound).all())

    def first(self, statement: TypedReturnsRows[R], **bound: Any) -> R | None:
        return cast(R | None, self.execute(statement, bound).first())

    def one(self, statement: TypedReturnsRows[R], **bound: Any) -> R:
        return cast(R, self.execute(statement, bound).one())

    def value(self, statement: TypedReturnsRows[T], **bound: Any) -> T | None:
        return self.execute(statement, bound).scalar()

    def write(self, statement: TypedReturnsRows[R], columns: dict[str, Any], **bound: Any) -> R:
        """Inserts or updates one row. If an update's guard fails, so does the whole transaction."""
        new = {f"new_{name}": value for name, value in columns.items()}
        return cast(R, self.execute(_setting(statement, *columns), new | bound).one())

    def append(self, table: type[Row], **values: Any) -> None:
        """Inserts a row at the end of the transaction, in one round trip with all such rows."""
        self._appended[table].append(values)

    def flush(self) -> None:
        tables = self._appended.items()
        if shape := tuple((table, tuple(rows[0]), len(rows)) for table, rows in tables):
            cells = (row[name] for _, rows in tables for row in rows for name in rows[0])
            self.execute(_inserting(shape), {f"v{n}": cell for n, cell in enumerate(cells)})
        self._appended.clear()


class Database:
    def __init__(
        self,
        url: str,
        *,
        lease: timedelta = DEFAULT_LEASE,
        sweep: timedelta = timedelta(seconds=5),
        doorbell: Doorbell | None = None,
        connections: int = 10,
    ) -> None:
        self.engine = sa.create_engine(
            for_psycopg2(url),
            pool_size=connections,
            max_overflow=0,
            pool_timeout=5,
            pool_use_lifo=True,
            hide_parameters=True,
            json_serializer=partial(json.dumps, allow_nan=False, separators=(",", ":")),
        )
        self.sweep = sweep
        self._doorbell = doorbell
        # The sweep must notice a lost job within one lease.
        self._ring_after = max(lease - sweep, lease / 2)
        # A frozen process loses its locks before it loses its lease.
        idle_ms = max(int(lease.total_seconds() * 500), 2000)
        self._preamble = (
            f"{_TIMEOUTS}SET LOCAL idle_in_transaction_session_timeout = {idle_ms}; "
            "SET LOCAL timezone = 'UTC'; "
            # A server tuned for speed could forget a STARTED that it had confirmed.
            "SELECT hitl.now(), CASE current_setting('synchronous_commit') "
            "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
        )

    def transaction(self) -> AbstractContextManager[Tx]:
        """Commits, then rings for the jobs that fell due."""
        return self._transaction(self._preamble)

    def snapshot(self) -> AbstractContextManager[Tx]:
        """Reads several tables as of one moment."""
        return self._transaction(
            f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; {self._preamble}"
        )

    def glance(self, query: str, **bound: Any) -> Any:
        """The first row of one read that needs no transaction, in one round trip and not four."""
        with reaching_database(), self.engine.connect() as connection:
            # SQLAlchemy's own switch would send a SET, which outlives the read.
            driver: Any = connection.connection.dbapi_connection
            driver.autocommit = True
            try:
                return _first_words(connection, f"{_TIMEOUTS}{query}", bound).first()
            finally:
                if not driver.closed:
                    driver.autocommit = False

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self, preamble: str) -> Iterator[Tx]:
        with reaching_database(), self.engine.connect() as connection:
            tx = Tx(connection, _first_words(connection, preamble).scalar_one(), self._ring_after)
            yield tx
            while tx.before_commit:
                tx.before_commit.pop(0)()
            tx.flush()
            connection.commit()
        if tx.rings and self._doorbell:
            self._doorbell(tx.rings)


@contextmanager
def reaching_database() -> Iterator[None]:
    """Turns a lost connection, a lock timeout or a deadlock into an error worth retrying."""
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise DatabaseUnavailable("Every database connection is busy. Try again.") from error
    except sa.exc.DBAPIError as error:
        if not (error.connection_invalidated or isinstance(error, sa.exc.OperationalError)):
            raise
        cause = str(error.orig).strip().partition("\n")[0]
        raise DatabaseUnavailable(f"The database did not answer: {cause}") from error


@cache
def _setting(statement: sa.Insert | sa.Update, *columns: str) -> sa.Insert | sa.Update:
    return statement.values({name: sa.bindparam(f"new_{name}") for name in columns})


@lru_cache(maxsize=256)
def _inserting(shape: tuple[tuple[type[Row], tuple[str, ...], int], ...]) -> sa.TextClause:
    """`shape` has each table's columns, and its number of rows. SQLAlchemy caches only as text."""
    bound: list[sa.BindParameter[Any]] = []

    def cell(column: sa.Column[Any]) -> str:
        bound.append(sa.bindparam(f"v{len(bound)}", type_=column.type))
        return f":{bound[-1].key}"

    statements = []
    for row_type, names, count in shape:
        table = cast(sa.Table, row_type.__table__)
        columns = ", ".join(f'"{table.c[name].name}"' for name in names)
        rows = [", ".join(cell(table.c[name]) for name in names) for _ in range(count)]
        statements.append(f"INSERT INTO {table.fullname} ({columns}) VALUES ({'), ('.join(rows)})")
    return sa.text("; ".join(statements)).bindparams(*bound)


def _first_words(connection: sa.Connection, sql: str, *bound: dict[str, Any]) -> sa.Result[Any]:
    try:
        return connection.exec_driver_sql(sql, *bound)
    except sa.exc.DBAPIError as error:
        if not error.connection_invalidated:
            raise
        # The pooled connection died while it was idle. Nothing has been done, so start afresh.
        connection.rollback()
        return connection.exec_driver_sql(sql, *bound)


def for_psycopg2(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise ConfigError("DATABASE_URL must look like postgresql://user:password@host:5432/name.")
    return url.set(drivername="postgresql+psycopg2", query={**_CONNECTION_DEFAULTS, **url.query})
