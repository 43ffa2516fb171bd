"""One transaction.

A statement that is given values to bind is compiled and planned only once, so build it only once,
with `bindparam`. Those between a decision and its tool are all of that kind.

JOINED: Reads a long result a batch at a time. psycopg2's own way needs it to have sent the BEGIN.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast
from uuid import UUID, uuid4

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.selectable import TypedReturnsRows

from hitl.store.ids import new_id
from hitl.store.pipeline import PipelinedConnection, SqlStatement, row_type
from hitl.store.tables import AuditEventRow, CallRow, Row

R = TypeVar("R", bound=Row)
T = TypeVar("T")

_MOST_ROWS_AT_ONCE = 4


class JobMessage(NamedTuple):
    """Tells the workers of a job, once its transaction has committed."""

    job_id: int
    kind: str
    is_behind: bool = False


class Tx:
    def __init__(
        self, wire: PipelinedConnection, now: datetime, republish_after: timedelta
    ) -> None:
        self.now = now
        """The database's clock as the transaction began."""
        self.republish_after = republish_after
        self.execute = wire.execute
        self.to_publish: list[JobMessage] = []
        self.before_commit: list[Callable[[], None]] = []
        self.cached_calls: dict[str, CallRow] = {}
        """Kept by `calls.records`."""
        self.event_salt: UUID | None = None
        """Of its last audit event, by which this commit can be looked for later."""
        self._wire = wire
        self._appended: dict[type[Row], list[dict[str, Any]]] = defaultdict(list)

    def all(self, statement: TypedReturnsRows[R], **bound: Any) -> list[R]:
        return self._rows(statement, bound)

    def first(self, statement: TypedReturnsRows[R], **bound: Any) -> R | None:
        return next(iter(self._rows(statement, bound)), None)

    def one(self, statement: TypedReturnsRows[R], **bound: Any) -> R:
        rows = self._rows(statement, bound)
        if len(rows) != 1:
            raise sa.exc.MultipleResultsFound if rows else sa.exc.NoResultFound
        return cast(R, rows[0])

    def value(self, statement: TypedReturnsRows[T], **bound: Any) -> T | None:
        rows = self._rows(statement, bound)
        return cast(T, rows[0][0]) if rows else None

    def write(self, statement: TypedReturnsRows[R], columns: dict[str, Any], **bound: Any) -> R:
        """Inserts or updates one row. If an update's guard fails, so does the whole transaction."""
        return cast(R, self.one(_setting(statement, *columns), **_new(columns), **bound))

    def queue(self, statement: SqlStatement, **bound: Any) -> None:
        """Runs it in its turn, without waiting to hear how it went."""
        self._wire.queue(statement, bound)

    def queue_update(self, row: R, update: sa.Update, columns: dict[str, Any], **bound: Any) -> R:
        """Like `write` for a row that was read under its lock, but with no wait for an answer."""
        self.queue(_insisting(_setting(update, *columns)), **_new(columns), **bound)
        cells: Any = row
        return cast(R, row_type(cells._fields)._make(cells)._replace(**columns))

    def append(self, table: type[Row], **values: Any) -> None:
        """Inserts a row as the transaction commits."""
        if table is AuditEventRow:
            values["salt"] = self.event_salt = uuid4()
        self._appended[table].append(values)

    @contextmanager
    def isolated_reads(self) -> Iterator[None]:
        """If a read in this block fails, the transaction can go on. The block must not write."""
        self._wire.queue_sql("SAVEPOINT reads")
        self._wire.flush()  # So that an earlier statement's error is not taken for the block's.
        try:
            yield
        except sa.exc.DBAPIError as error:
            if not error.connection_invalidated:
                self._wire.queue_sql("ROLLBACK TO reads; RELEASE reads")
                self._wire.flush()
            raise
        except Exception:
            self._wire.queue_sql("RELEASE reads")
            raise
        self._wire.queue_sql("RELEASE reads")

    def flush(self) -> None:
        """Sends all that has been waiting."""
        self._insert_appended()
        self._wire.flush()

    def commit(self) -> None:
        while self.before_commit:
            self.before_commit.pop(0)()
        self._insert_appended()
        self._wire.queue_sql("COMMIT")
        self._wire.flush()

    def _insert_appended(self) -> None:
        for table, rows in self._appended.items():
            for start in range(0, len(rows), _MOST_ROWS_AT_ONCE):
                some, names = rows[start : start + _MOST_ROWS_AT_ONCE], tuple(rows[0])
                cells = {f"{name}_{n}": row[name] for n, row in enumerate(some) for name in names}
                self._wire.queue(_inserting(table, names, len(some)), cells)
        self._appended.clear()

    def _rows(self, statement: Any, bound: dict[str, Any]) -> list[Any]:
        return self._wire.fetch(statement, bound) if bound else list(self.execute(statement))


def _new(columns: dict[str, Any]) -> dict[str, Any]:
    return {f"new_{name}": value for name, value in columns.items()}


@cache
def _setting(statement: Any, *columns: str) -> Any:
    return statement.values({name: sa.bindparam(f"new_{name}") for name in columns})


@cache
def _insisting(update: sa.Update) -> sa.Select[Any]:
    changed = update.returning(sa.true()).cte()
    return sa.select(sa.func.hitl.expect_one(sa.func.count())).select_from(changed)


@cache
def _inserting(table: type[Row], names: tuple[str, ...], count: int) -> sa.Insert:
    columns = table.__table__.c
    rows = [
        {name: sa.bindparam(f"{name}_{n}", type_=columns[name].type) for name in names}
        for n in range(count)
    ]
    return sa.insert(table).values(rows)


AnySelect = sa.Select[*tuple[Any, ...]]


class _Declare(sa.Executable, sa.ClauseElement):
    inherit_cache = False

    def __init__(self, name: str, query: AnySelect) -> None:
        self.name, self.query = name, query


@compiles(_Declare)
def _declaring(declare: _Declare, compiler: SQLCompiler, **options: Any) -> str:
    return f"DECLARE {declare.name} CURSOR FOR {compiler.process(declare.query, **options)}"


def fetch_in_batches(
    tx: Tx, query: AnySelect, size: int
) -> Iterator[Sequence[sa.Row[*tuple[Any, ...]]]]:
    name = new_id("cursor")
    tx.execute(_Declare(name, query))
    fetch = sa.text(f"FETCH {size:d} FROM {name}").columns(*query.selected_columns)
    while batch := tx.execute(fetch).all():
        yield batch
