"""Connections and transactions. Behind PgBouncer nothing outlives a transaction."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa

from hitl.errors import ConfigError, DatabaseUnavailable
from hitl.store.compiled import Statement
from hitl.store.tables import NOW
from hitl.store.tx import Ring, Tx
from hitl.store.wire import TIMEOUTS, Wire

Doorbell = Callable[[list[Ring]], None]
"""Tells workers the ids and kinds of due jobs. It may fail, silently and quickly."""

DEFAULT_LEASE = timedelta(seconds=30)

_TO_JSON = partial(json.dumps, allow_nan=False, separators=(",", ":"))
# One for every database, so that they share compiled statements.
_DIALECT = sa.create_engine("postgresql+psycopg2://", json_serializer=_TO_JSON).dialect
_OPENING = sa.select(
    NOW,
    sa.func.set_config("idle_in_transaction_session_timeout", sa.bindparam("idle_ms"), True),
    sa.func.set_config("lock_timeout", "5000", True),
    sa.func.set_config("statement_timeout", "30000", True),
    sa.func.set_config("timezone", "UTC", True),
    # A server tuned for speed could forget a STARTED that it had confirmed.
    sa.case(
        (
            sa.func.current_setting("synchronous_commit") == "off",
            sa.func.set_config("synchronous_commit", "on", True),
        )
    ),
)
_CONNECTION_DEFAULTS = {
    "connect_timeout": "3",
    "application_name": "hitl",
    "keepalives_idle": "30",
    "tcp_user_timeout": "15000",
}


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
            json_serializer=_TO_JSON,
        )
        self.sweep = sweep
        self._doorbell = doorbell
        # The sweep must notice a lost job within one lease.
        self._ring_after = max(lease - sweep, lease / 2)
        # A frozen process loses its locks before it loses its lease.
        self._idle_ms = str(max(int(lease.total_seconds() * 500), 2000))

    def transaction(self) -> AbstractContextManager[Tx]:
        """Commits, then rings for the jobs that fell due."""
        return self._transaction("BEGIN")

    def snapshot(self) -> AbstractContextManager[Tx]:
        """Reads several tables as of one moment."""
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def glance(self, query: Statement, **bound: Any) -> Any:
        """The first row of one read that needs no transaction, in one round trip."""
        with self._opened(TIMEOUTS, query, bound) as (_, rows):
            return rows[0] if rows else None

    def ring(self, rings: list[Ring]) -> None:
        """Tells the workers of jobs that have been committed."""
        if rings and self._doorbell:
            self._doorbell(rings)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Tx]:
        with self._opened(begin, _OPENING, {"idle_ms": self._idle_ms}) as (wire, [opening]):
            tx = Tx(wire, opening[0], self._ring_after)
            yield tx
            tx.commit()
        self.ring(tx.rings)

    @contextmanager
    def _opened(
        self, words: str, query: Statement, bound: dict[str, Any]
    ) -> Iterator[tuple[Wire, list[Any]]]:
        """A connection that has answered its first question."""
        with reaching_database():
            for is_last_try in (False, True):
                with ExitStack() as stack:
                    try:
                        connection = stack.enter_context(self.engine.connect())
                        wire = stack.enter_context(closing(Wire(connection, _DIALECT)))
                        wire.say(words)
                        rows = wire.ask(query, bound)
                    except sa.exc.DBAPIError as error:
                        if is_last_try or not error.connection_invalidated:
                            raise
                        continue  # It died while it was idle, and nothing has been done yet.
                    yield wire, rows
                    return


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


def for_psycopg2(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise ConfigError("DATABASE_URL must look like postgresql://user:password@host:5432/name.")
    return url.set(drivername="postgresql+psycopg2", query={**_CONNECTION_DEFAULTS, **url.query})
