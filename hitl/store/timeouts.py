"""Limits how long this process waits for PostgreSQL.

A frozen server enforces no `statement_timeout`, and its kernel goes on acknowledging packets, so
TCP keepalives do not notice it either. libpq has no read timeout. A watchdog thread therefore shuts
down the socket of a round trip that is overdue, which makes the blocked call fail.
"""

import math
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import psycopg2
from psycopg2 import extensions
from psycopg2.errors import ReadOnlySqlTransaction

SHORT_SECONDS = 8
"""The timeout for getting a connection, and for a round trip that an HTTP request waits for."""
LONG_SECONDS = 31
"""The default number of seconds to wait for a reply from PostgreSQL."""
LOCK_TIMEOUT_MS = 5000
"""How long the server lets a statement wait for a lock."""

_CHECK_EVERY_SECONDS = 0.25

_timeout: ContextVar[float] = ContextVar("timeout", default=LONG_SECONDS)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
# The deadline of each running round trip. It has no lock, so a process may fork at any moment.
_in_flight: dict["TimeoutConnection", float] = {}
os.register_at_fork(after_in_child=_in_flight.clear)


def round_trip_timeout(seconds: float) -> AbstractContextManager[None]:
    """Limits each round trip that this thread makes within the block to `seconds`."""
    return _temporarily_set(_timeout, seconds)


def shared_deadline(seconds: float) -> AbstractContextManager[None]:
    """Limits the total time for connecting and for round trips within the block to `seconds`."""
    return _temporarily_set(_deadline, time.monotonic() + seconds)


def seconds_left() -> float:
    """Returns how long a round trip that starts now may take."""
    return min(_timeout.get(), _deadline.get() - time.monotonic())


def statement_timeout_ms() -> int:
    """Returns a `statement_timeout` just below the time that this process waits for a reply.

    PostgreSQL can then cancel a slow statement before this process closes the connection.
    """
    seconds = _timeout.get()
    return 0 if math.isinf(seconds) else int(max(seconds - 1, seconds / 2) * 1000)


def connect(dialect: object, record: object, arguments: Any, options: Any) -> "TimeoutConnection":
    """Opens a connection for SQLAlchemy's `do_connect`, or raises if that takes too long.

    It connects in a thread, because libpq's `connect_timeout` is per address and leaves out DNS.
    """
    _start_watchdog(os.getpid())
    connected: Future[TimeoutConnection] = Future()

    def attempt() -> None:
        try:
            connected.set_result(
                psycopg2.connect(*arguments, connection_factory=TimeoutConnection, **options)
            )
        except Exception as error:
            connected.set_exception(error)

    threading.Thread(target=attempt, name="database-connect", daemon=True).start()
    try:
        return connected.result(min(seconds_left(), SHORT_SECONDS))
    except TimeoutError:
        connected.add_done_callback(_close_if_connected)
        raise psycopg2.OperationalError("connecting timed out") from None


class TimeoutConnection(extensions.connection):
    """A connection that closes itself if the server is too slow or refuses to write."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cursor_factory = _TimeoutCursor
        # The descriptor is duplicated, since libpq may close its own and the number be reused.
        self.socket = socket.socket(fileno=os.dup(self.fileno()))
        self._close_socket = weakref.finalize(self, self.socket.close)

    def commit(self) -> None:
        self.round_trip(super().commit)

    def rollback(self) -> None:
        self.round_trip(super().rollback)

    def close(self) -> None:
        super().close()
        self._close_socket()

    def round_trip(self, send: Callable[..., object], *arguments: Any) -> None:
        """Calls `send`, and has the watchdog cut the connection if the call is overdue."""
        deadline = _in_flight[self] = time.monotonic() + seconds_left()
        try:
            send(*arguments)
        except ReadOnlySqlTransaction:
            # The session may stay read-only for good. Closing it without a rollback makes
            # PgBouncer drop its own connection to the server too.
            self.close()
            raise
        except psycopg2.Error as error:
            if self.closed and time.monotonic() >= deadline:
                raise psycopg2.OperationalError("timed out waiting for the server") from error
            raise
        finally:
            _in_flight.pop(self, None)


class _TimeoutCursor(extensions.cursor):
    connection: TimeoutConnection

    def execute(self, query: Any, vars: Any = None) -> None:
        self.connection.round_trip(super().execute, query, vars)

    def executemany(self, query: Any, vars_list: Any) -> None:
        self.connection.round_trip(super().executemany, query, vars_list)


def _close_if_connected(connected: Future[TimeoutConnection]) -> None:
    if not connected.exception():
        connected.result().close()


@cache
def _start_watchdog(pid: int) -> None:
    """Starts the watchdog thread once for each process id, since threads do not survive a fork."""
    threading.Thread(target=_cut_overdue_connections, name="database-watchdog", daemon=True).start()


def _cut_overdue_connections() -> None:
    while True:
        time.sleep(_CHECK_EVERY_SECONDS)
        now = time.monotonic()
        for overdue in [conn.socket for conn, end in _in_flight.copy().items() if end <= now]:
            with suppress(OSError):
                overdue.shutdown(socket.SHUT_RDWR)


@contextmanager
def _temporarily_set(variable: ContextVar[float], value: float) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
