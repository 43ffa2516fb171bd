"""Seals events in the order of their seq, once no earlier one can still be committed."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa
from pydantic import ValidationError
from sqlalchemy.dialects.postgresql import insert

from hitl.audit import trail
from hitl.audit.chain import NO_SEAL, Seal, Tampered, timestamp
from hitl.audit.keys import Signer
from hitl.store.database import Database
from hitl.store.tables import AuditEventRow, AuditSealRow
from hitl.store.transaction import Tx

BATCH = 1000
"""Events in one seal, at most."""
LONGEST_PAUSE = timedelta(seconds=15)
"""Between turns. An event may wait for two, and is promised a seal within a minute."""
OVERDUE = timedelta(minutes=2)
"""Twice what is promised."""

_BATCHES_A_TURN = 25  # Timers wait behind these.
_SEALS_A_PAGE = 50
_LOCK = sa.func.hashtextextended("hitl audit seals", 0)
_MARKS = sa.select(AuditEventRow.seq, AuditEventRow.at)
_NEWEST = _MARKS.order_by(AuditEventRow.seq.desc()).limit(1)
# An INSERT takes this lock before it draws its seq, and keeps it until its commit can be seen.
_WRITERS = sa.text("""
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = 'hitl.audit_events'::regclass AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
""")


class _Mark(NamedTuple):
    """The newest event at some moment, and the transactions that may have held an earlier one."""

    seq: int
    at: datetime
    writers: set[str]


class Sealer:
    """Any number may run at once. It takes no lock that a writer of events could wait for."""

    def __init__(
        self, database: Database, signer: Signer, may_seal: Callable[[Tx], bool] | None = None
    ) -> None:
        """`may_seal` is asked before each seal, and after any `pause` has ended."""
        self._database, self._signer, self._may_seal = database, signer, may_seal
        self._mark: _Mark | None = None
        self._all_sealed_at: tuple[int, datetime] | None = None

    def seal(self) -> int:
        """Takes one bounded turn. Returns how many events it sealed."""
        with self._database.transaction() as tx:
            newest = tx.execute(_NEWEST).first()
            if newest == self._all_sealed_at:
                return 0
            settled = self._settled(tx, newest)
        total = 0
        for _ in range(_BATCHES_A_TURN if settled else 0):
            with self._database.transaction() as tx:
                if self._may_seal:
                    tx.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(_LOCK)))
                    if not self._may_seal(tx):
                        break
                sealed = append_seal(tx, self._signer, settled)
            total += sealed
            if sealed < BATCH:
                break
        if newest and settled == newest.seq and not total:
            # Not taken for granted: another sealer may have won with a shorter seal.
            with self._database.transaction() as tx:
                if unsealed_since(tx) is None:
                    self._all_sealed_at = newest.seq, newest.at
        return total

    def _settled(self, tx: Tx, newest: sa.Row[int, datetime] | None) -> int:
        """A seq up to which every event is committed or rolled back."""
        writers = set(tx.execute(_WRITERS).scalars())  # Only after reading the newest.
        earlier = self._mark
        if newest is None or not writers:
            self._mark = None
            return newest.seq if newest else 0
        if earlier and earlier.writers & writers:
            return 0
        self._mark = _Mark(newest.seq, newest.at, writers)
        # After a restore or a failover, that seq may be another event's.
        if earlier and tx.execute(_MARKS.filter_by(seq=earlier.seq, at=earlier.at)).first():
            return earlier.seq
        return 0


def pause_sealers(tx: Tx) -> None:
    """Holds back every sealer that has a `may_seal`, until this transaction ends."""
    tx.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))


def append_seal(tx: Tx, signer: Signer, settled: int) -> int:
    """Adds the next seal, unless another sealer just has. Returns how many events are in it."""
    last = head(tx)
    waiting = AuditEventRow.seq > (last.last_seq if last else 0), AuditEventRow.seq <= settled
    rows = tx.execute(trail.SELECT_EVENTS.where(*waiting).limit(BATCH)).all()
    if not rows:
        return 0
    seal = Seal(
        number=last.number + 1 if last else 1,
        # Not the database's clock, with which its superuser could backdate a seal.
        at=timestamp(datetime.now(UTC)),
        previous=last.hash if last else NO_SEAL,
        key=signer.key,
        events=[(row.seq, trail.hash_of(row)) for row in rows],
        signature="",
    )
    seal.signature = signer.sign(bytes.fromhex(seal.hash))
    added = insert(AuditSealRow).on_conflict_do_nothing().returning(AuditSealRow.number)
    return len(rows) if tx.value(added.values(**seal.model_dump(), last_seq=seal.last_seq)) else 0


def head(tx: Tx) -> Seal | None:
    row = tx.first(sa.select(AuditSealRow).order_by(AuditSealRow.number.desc()).limit(1))
    return _parsed(row) if row else None


def get_seal(tx: Tx, number: int) -> Seal | None:
    row = tx.first(sa.select(AuditSealRow).filter_by(number=number))
    return _parsed(row) if row else None


def iter_seals(
    database: Database, first: int, last: int, *, strict: bool = False
) -> Iterator[Seal]:
    """By number, a page to a transaction. `strict` checks `last_seq`, which is not signed."""
    in_order = sa.select(AuditSealRow).order_by(AuditSealRow.number).limit(_SEALS_A_PAGE)
    while True:
        with database.transaction() as tx:
            rows = tx.all(in_order.where(AuditSealRow.number.between(first, last)))
        if not rows:
            return
        for row in rows:
            seal = _parsed(row)
            if strict and row.last_seq != seal.last_seq:
                message = f"Seal {seal.number} was altered: its last_seq is not its last event's."
                raise Tampered("seal", seal.first_seq, message)
            yield seal
        first = rows[-1].number + 1


def number_covering(tx: Tx, seq: int) -> int | None:
    later = sa.select(AuditSealRow.number).where(AuditSealRow.last_seq >= seq)
    return tx.value(later.order_by(AuditSealRow.last_seq).limit(1))


def unsealed_since(tx: Tx) -> datetime | None:
    """The time of the oldest event that has no seal."""
    try:
        sealed_to = last.last_seq if (last := head(tx)) else 0  # As the sealer reckons it.
    except Tampered:  # Sealing has stopped, and a gauge must show that rather than fail.
        sealed_to = 0
    unsealed = sa.select(AuditEventRow.at).where(AuditEventRow.seq > sealed_to)
    return tx.value(unsealed.order_by(AuditEventRow.seq).limit(1))


def _parsed(row: AuditSealRow) -> Seal:
    try:
        return Seal.model_validate(row, from_attributes=True)
    except ValidationError:
        raise Tampered("seal", None, f"Seal {row.number} was altered: it is malformed.") from None
