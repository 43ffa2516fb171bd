"""Keeps a record of recent commits outside PostgreSQL, to notice a database that has lost some.

A commit is identified by its last audit event. Each process remembers its own commits and the
newest event that it has seen, and sends its commits to Redis for other processes to look for.
"""

import math
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from hitl.errors import BrokerUnavailable
from hitl.store.tables import AuditEventRow
from hitl.store.transaction import Tx

MAX_COMMITS = 256
"""A database loses its newest commits first, so the last few are enough."""
RETRY_SECONDS = 1.0
_MOST_CONNECTIONS = 1000


class Commit(NamedTuple):
    salt: UUID
    """The random salt of its audit event. A restored database reuses `seq` for other events."""
    after_seq: int
    """The event's `seq` is greater than this."""
    at: datetime
    """By the server's clock, which `hitl.testing` does not move."""


class ServerState(NamedTuple):
    """What a transaction learns of the server as it begins. `SERVER_COLUMNS` selects it."""

    time: datetime
    instance: str
    """Changes with a restart, a failover, or a restore into the running server."""
    pid: int
    """Tells the server's connections apart, behind PgBouncer too."""
    installation: UUID | None
    """The salt of the first audit event, which every backup of this database shares."""
    newest_seq: int | None
    newest_salt: UUID | None

    def is_behind(self, commit: Commit | None) -> bool:
        return commit is not None and (self.newest_seq or 0) <= commit.after_seq


def _of_event(column: sa.SQLColumnExpression[object], *, newest: bool) -> sa.ScalarSelect[object]:
    order = AuditEventRow.seq.desc() if newest else AuditEventRow.seq
    return sa.select(column).order_by(order).limit(1).scalar_subquery()


EVENTS_TABLE_OID = sa.literal_column("to_regclass('hitl.audit_events')::oid", sa.BigInteger)
INSTANCE = sa.func.concat_ws(
    "/", sa.extract("epoch", sa.func.pg_postmaster_start_time()), EVENTS_TABLE_OID
)
SERVER_COLUMNS = (
    sa.func.statement_timestamp(),
    INSTANCE,
    sa.func.pg_backend_pid(),
    _of_event(AuditEventRow.salt, newest=False),
    _of_event(AuditEventRow.seq, newest=True),
    _of_event(AuditEventRow.salt, newest=True),
)

_WANTED = (
    sa.func.unnest(
        sa.bindparam("salts", type_=ARRAY(sa.Uuid)),
        sa.bindparam("after", type_=ARRAY(sa.BigInteger)),
    )
    .table_valued("salt", "after_seq")
    .render_derived()
)
# Ordered, so that the search starts at `after_seq` and ends at the event, a few rows later.
_FOUND = (
    sa.select(AuditEventRow.seq)
    .where(AuditEventRow.seq > _WANTED.c.after_seq, AuditEventRow.salt == _WANTED.c.salt)
    .order_by(AuditEventRow.seq)
    .limit(1)
    .scalar_subquery()
)
_COUNT_MISSING = sa.select(sa.func.count()).select_from(_WANTED).where(_FOUND.is_(None))


@dataclass(frozen=True)
class KnownCommits:
    """The commits that a database should contain."""

    commits: list[Commit]
    log_id: str | None = None
    """Stays the same for as long as Redis has lost none of them. None if that cannot be told."""
    is_partial: bool = False
    """Redis did not answer."""
    is_complete: bool = False
    """Redis did answer. For a process with no Redis to ask, it is neither partial nor complete."""

    def has_missing(self, tx: Tx, *, since: datetime | None) -> bool:
        wanted = [each for each in self.commits if since is None or each.at >= since]
        salts, after = [each.salt for each in wanted], [each.after_seq for each in wanted]
        return bool(wanted and tx.value(_COUNT_MISSING, salts=salts, after=after))


class SharedCommitLog(Protocol):
    """The commits of all processes. Both methods may raise `BrokerUnavailable`."""

    def append_commits(self, installation: UUID, commits: list[Commit]) -> None: ...

    def read_commits(self, installation: UUID) -> KnownCommits: ...


class CommitLog:
    """One process's record. It takes no lock, since a worker forks while its threads use it."""

    def __init__(self, shared: SharedCommitLog | None) -> None:
        self._shared = shared
        self._own: deque[Commit] = deque(maxlen=MAX_COMMITS)
        self._unsent: deque[Commit] = deque(maxlen=MAX_COMMITS)
        self._retry: threading.Timer | None = None
        self._checked_until: dict[tuple[str, int], float] = {}
        self.newest_seen: Commit | None = None

    def is_checked(self, server: ServerState) -> bool:
        return time.monotonic() < self._checked_until.get((server.instance, server.pid), 0)

    def note_checked(self, server: ServerState, evidence: KnownCommits) -> None:
        if len(self._checked_until) >= _MOST_CONNECTIONS:
            self._checked_until.clear()
        valid_for = RETRY_SECONDS if evidence.is_partial else math.inf
        self._checked_until[server.instance, server.pid] = time.monotonic() + valid_for

    def note_seen(self, server: ServerState) -> None:
        salt, seq = server.newest_salt, server.newest_seq
        self.newest_seen = Commit(salt, seq - 1, server.time) if salt and seq else None

    def add(self, server: ServerState, salt: UUID) -> None:
        """Records a commit. If Redis is away, it is sent in the background once Redis is back."""
        commit = Commit(salt, server.newest_seq or 0, server.time)
        self._own.append(commit)
        if self._shared and server.installation:
            self._unsent.append(commit)
            self._send(self._shared, server.installation)

    def known_commits(self, server: ServerState) -> KnownCommits:
        own = [*self._own.copy(), *filter(None, [self.newest_seen])]
        if not (self._shared and server.installation):
            return KnownCommits(own)
        try:
            shared = self._shared.read_commits(server.installation)
        except BrokerUnavailable:
            return KnownCommits(own, is_partial=True)
        return KnownCommits(own + shared.commits, shared.log_id, is_complete=True)

    def _send(self, shared: SharedCommitLog, installation: UUID) -> None:
        batch = []
        with suppress(IndexError):
            while True:
                batch.append(self._unsent.popleft())
        try:
            if batch:
                shared.append_commits(installation, batch)
        except BrokerUnavailable:
            self._unsent.extend(batch)
            retry = self._retry
            if retry is None or retry is threading.current_thread() or not retry.is_alive():
                self._retry = retry = threading.Timer(
                    RETRY_SECONDS, self._send, [shared, installation]
                )
                retry.daemon = True
                retry.start()
