"""Connections and transactions. Behind PgBouncer nothing outlives a transaction."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import psycopg2
import sqlalchemy as sa
from psycopg2.extensions import parse_dsn

from hitl.errors import ConfigError, DatabaseUnavailable
from hitl.store import timeouts
from hitl.store.commit_log import (
    SERVER_COLUMNS,
    CommitLog,
    KnownCommits,
    ServerState,
    SharedCommitLog,
)
from hitl.store.pipeline import TIMEOUTS, PipelinedConnection, SqlStatement
from hitl.store.tables import NOW
from hitl.store.transaction import JobMessage, Tx

Publisher = Callable[[list[JobMessage]], None]
"""Tells workers the ids and kinds of due jobs. It may fail, silently and quickly."""
RestoreCheck = Callable[[Tx, KnownCommits], bool]
"""Looks for signs that the database was restored. It returns whether it has written anything."""

DEFAULT_LEASE = timedelta(seconds=30)

_TO_JSON = partial(json.dumps, allow_nan=False, separators=(",", ":"))
# One for every database, so that they share compiled statements.
_DIALECT = sa.create_engine("postgresql+psycopg2://", json_serializer=_TO_JSON).dialect
_OPENING = sa.select(
    NOW,
    sa.func.current_setting("transaction_read_only"),
    sa.func.set_config("idle_in_transaction_session_timeout", sa.bindparam("idle_ms"), True),
    sa.func.set_config("lock_timeout", "5000", True),
    sa.func.set_config("statement_timeout", sa.bindparam("statement_ms"), True),
    sa.func.set_config("timezone", "UTC", True),
    # A server tuned for speed could forget a STARTED that it had confirmed.
    sa.case(
        (
            sa.func.current_setting("synchronous_commit") == "off",
            sa.func.set_config("synchronous_commit", "on", True),
        )
    ),
    *SERVER_COLUMNS,
)
_CONNECTION_DEFAULTS = {
    "connect_timeout": "3",
    "application_name": "hitl",
    "keepalives_idle": "30",
    "tcp_user_timeout": "15000",
}
_POOL_TIMEOUT_SECONDS = 5
_SEVERAL_HOSTS = re.compile(r"postgres(ql)?://([^/@]*@)?[^/@?]*,[^/@?]*([/?]|$)")


class Database:
    def __init__(
        self,
        url: str,
        *,
        lease: timedelta = DEFAULT_LEASE,
        sweep: timedelta = timedelta(seconds=5),
        publisher: Publisher | None = None,
        shared_log: SharedCommitLog | None = None,
        connections: int = 10,
        allow_read_only: bool = False,
    ) -> None:
        """With `allow_read_only`, a transaction on a replica fails only once it writes."""
        self.engine = sa.create_engine(
            _choosing_the_primary(psycopg2_url(url)),
            pool_size=connections,
            max_overflow=0,
            pool_timeout=_POOL_TIMEOUT_SECONDS,
            pool_use_lifo=True,
            hide_parameters=True,
            json_serializer=_TO_JSON,
        )
        sa.event.listen(self.engine, "do_connect", _connect)
        self.sweep = sweep
        self.restore_check: RestoreCheck | None = None
        """Is run before the first `transaction()` on each connection. An `Engine` sets it."""
        self._commits = CommitLog(shared_log)
        self._allow_read_only = allow_read_only
        self._publisher = publisher
        # The sweep must notice a lost job within one lease.
        self._ring_after = max(lease - sweep, lease / 2)
        # A frozen process loses its locks before it loses its lease.
        self._idle_ms = str(max(int(lease.total_seconds() * 500), 2000))

    @contextmanager
    def transaction(self) -> Iterator[Tx]:
        """Commits, then rings for the jobs that fell due."""
        checked: tuple[str, KnownCommits] | None = None
        while True:
            seen = self._commits.newest_seen
            with self._begun("BEGIN", writable=not self._allow_read_only) as (tx, server):
                # Behind PgBouncer, the check may have run on another connection to that server.
                if checked and checked[0] == server.instance:
                    self._commits.note_checked(server, checked[1])
                is_trusted = self._commits.is_checked(server) and not server.is_behind(seen)
                if is_trusted or self.restore_check is None:
                    self._commits.note_seen(server)
                    yield tx
                    tx.commit()
                    break
            checked = self._check(self.restore_check, self._commits.known_commits(server))
        self._committed(tx, server)

    @contextmanager
    def transaction_with_known_commits(self) -> Iterator[tuple[Tx, KnownCommits]]:
        """For a caller that checks for a restore itself."""
        evidence = self.known_commits()
        with self._begun("BEGIN", writable=True) as (tx, server):
            yield tx, evidence
            tx.commit()
        self._committed(tx, server)

    @contextmanager
    def snapshot(self) -> Iterator[Tx]:
        """Reads several tables as of one moment."""
        with self._begun("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as (tx, _):
            yield tx
            tx.commit()

    def known_commits(self) -> KnownCommits:
        """The recent commits that this process and Redis remember."""
        with self._begun("BEGIN") as (_, server):
            pass
        return self._commits.known_commits(server)

    def fetch_first(self, query: SqlStatement, **bound: Any) -> Any:
        """The first row of one read that needs no transaction, in one round trip."""
        with self._opened(TIMEOUTS, query, bound) as (_, rows):
            return rows[0] if rows else None

    def publish(self, rings: list[JobMessage]) -> None:
        """Tells the workers of jobs that have been committed."""
        if rings and self._publisher:
            self._publisher(rings)

    def close(self) -> None:
        self.engine.dispose()

    def _check(self, check: RestoreCheck, evidence: KnownCommits) -> tuple[str, KnownCommits]:
        with self._begun("BEGIN", writable=True) as (tx, server):
            if check(tx, evidence):
                tx.commit()
        self._commits.note_seen(server)
        self._committed(tx, server)
        return server.instance, evidence

    def _committed(self, tx: Tx, server: ServerState) -> None:
        if tx.event_salt:
            self._commits.add(server, tx.event_salt)
        self.publish(tx.to_publish)

    @contextmanager
    def _begun(self, begin: str, *, writable: bool = False) -> Iterator[tuple[Tx, ServerState]]:
        """A transaction that is rolled back unless it has been committed."""
        limits = {"idle_ms": self._idle_ms, "statement_ms": str(timeouts.statement_timeout_ms())}
        with self._opened(begin, _OPENING, limits, writable=writable) as (wire, [opening]):
            yield (
                Tx(wire, opening[0], self._ring_after),
                ServerState(*opening[-len(SERVER_COLUMNS) :]),
            )

    @contextmanager
    def _opened(
        self, words: str, query: SqlStatement, bound: dict[str, Any], *, writable: bool = False
    ) -> Iterator[tuple[PipelinedConnection, list[Any]]]:
        """A connection that has answered its first query. `writable` goes with `_OPENING`."""

        def attempt(stack: ExitStack) -> tuple[PipelinedConnection, list[Any]]:
            connection = stack.enter_context(self.engine.connect())
            wire = stack.enter_context(closing(PipelinedConnection(connection, _DIALECT)))
            wire.queue_sql(words)
            rows = wire.fetch(query, bound)
            if writable and rows[0][1] == "on":
                wire.discard()
                raise _ReadOnly
            return wire, rows

        with translate_outages(), ExitStack() as stack:
            with timeouts.shared_deadline(timeouts.SHORT_SECONDS):
                try:
                    opened = attempt(stack)
                except (sa.exc.DBAPIError, _ReadOnly) as error:
                    # It may have gone bad while it was idle, and nothing has been done yet.
                    is_stale = isinstance(error, _ReadOnly) or error.connection_invalidated
                    if not is_stale or timeouts.seconds_left() < _POOL_TIMEOUT_SECONDS:
                        raise
                    stack.close()
                    opened = attempt(stack)
            yield opened


class _ReadOnly(DatabaseUnavailable):
    """The database is read-only: it is a standby, or its writes have been turned off."""


@contextmanager
def translate_outages() -> Iterator[None]:
    """Raises `DatabaseUnavailable` for each database error that is worth retrying."""
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise DatabaseUnavailable("Every database connection is busy. Try again.") from error
    except sa.exc.DBAPIError as error:
        if not _is_outage(error):
            raise
        cause = str(error.orig).strip().partition("\n")[0]
        raise DatabaseUnavailable(f"The database did not answer: {cause}") from error


def _is_outage(error: sa.exc.DBAPIError) -> bool:
    """Whether the same statement may succeed later.

    `OperationalError` covers SQLSTATE classes 08 (connection), 40 (deadlock), 53 (disk, memory or
    connections used up), 55 (lock), 57 (shutdown or timeout) and 58 (I/O). It also covers class 54,
    a value that is too large or too deep, which no waiting cures. A read-only session (25006) has
    closed its connection.
    """
    if (getattr(error.orig, "pgcode", None) or "").startswith("54"):
        return False
    return error.connection_invalidated or isinstance(error, sa.exc.OperationalError)


def _connect(dialect: object, record: object, arguments: Any, options: Any) -> Any:
    return timeouts.connect(*arguments, **options)


def _choosing_the_primary(url: sa.URL) -> sa.URL:
    """Has libpq pass over the standbys among several hosts.

    With one host there is nothing to choose, and the check would refuse reports from a replica.
    """
    hosts = ",".join(url.normalized_query.get("host", ()))
    if "," not in hosts:
        return url
    return url.set(query={"target_session_attrs": "read-write", **url.query})


def _parse_url(text: str) -> sa.URL:
    """SQLAlchemy does not read libpq's `host1:port1,host2:port2`, so libpq does."""
    if not _SEVERAL_HOSTS.match(text):
        return sa.make_url(text)
    parts = parse_dsn(text)
    user, password, name = (parts.pop(key, None) for key in ("user", "password", "dbname"))
    return sa.URL.create("postgresql", user, password, database=name, query=parts)


def psycopg2_url(text: str) -> sa.URL:
    try:
        url = _parse_url(text)
    except (sa.exc.ArgumentError, ValueError, psycopg2.ProgrammingError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise ConfigError("DATABASE_URL must look like postgresql://user:password@host:5432/name.")
    return url.set(drivername="postgresql+psycopg2", query={**_CONNECTION_DEFAULTS, **url.query})
