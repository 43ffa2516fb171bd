"""Notices a restore or a failover, and holds every call above low risk until it is dealt with.

A database that has lost commits may have forgotten that a call started, and would run it again.
There are three signs: the tables were created anew (a dump was restored), the timeline has changed
(a standby was promoted), or a commit that a process or Redis remembers is missing.
"""

from datetime import timedelta
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from hitl import audit
from hitl.alerts import raise_alert
from hitl.logs import log
from hitl.records import holds
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store import commit_log
from hitl.store.commit_log import KnownCommits
from hitl.store.database import Database
from hitl.store.tables import (
    AuditEventRow,
    DatabaseIdentityRow,
    HeartbeatRow,
    HoldRow,
    LastSweepRow,
)
from hitl.store.transaction import Tx


class Cause(StrEnum):
    LOST_COMMITS = "The database has lost commits, and may have forgotten calls that ran."
    RESTORED = "The database is a restored copy, and may have forgotten calls that ran."
    FAILED_OVER = "The database has failed over, and may have forgotten calls that ran."
    CHECKING = "The database has failed over, and hitl is checking that nothing was lost."
    UNCHECKED = "The database has restarted, and hitl needs Redis to check that nothing was lost."
    DECLARED = "The database was restored, and `hitl recover` has not finished."


class RecoveryOutcome(StrEnum):
    RECOVERED = "recovered"
    NOTHING_LOST = "nothing_lost"
    PROVEN = "proven"


# A process that could not reach Redis has this long to send its commits after all.
_TIME_TO_SEND = timedelta(seconds=3 * commit_log.RETRY_SECONDS)

_COPY_ID = sa.func.concat_ws(
    "/",
    sa.func.hitl.system_identifier(),
    sa.literal_column("(SELECT oid FROM pg_database WHERE datname = current_database())"),
    commit_log.EVENTS_TABLE_OID,
)
_IDENTITY = sa.select(
    *DatabaseIdentityRow.__table__.c,
    _COPY_ID.label("actual_copy_id"),
    sa.func.hitl.timeline().label("actual_timeline"),
    commit_log.INSTANCE.label("actual_instance"),
)
_HAS_WORKFLOWS = sa.select(sa.exists().where(AuditEventRow.workflow_id.is_not(None)))
# A replica lags by design, and an auditor's role may read only the trail.
_CAN_TELL = sa.select(
    ~sa.func.pg_is_in_recovery(type_=sa.Boolean)
    & sa.func.has_table_privilege("hitl.database_identity", "SELECT", type_=sa.Boolean)
)
_SERVER_TIME = sa.func.clock_timestamp()


def check(tx: Tx, evidence: KnownCommits) -> bool:
    """Places the hold if there is a new sign of loss. Returns whether anything was written."""
    identity = tx.execute(_IDENTITY).one()
    has_news = not _is_same_server(identity) or _has_restarted(identity, evidence)
    if not has_news and not _cause(tx, identity, evidence):
        return False
    identity = _lock(tx)  # Another process may have noticed first.
    cause = _cause(tx, identity, evidence)
    _update(tx, copy_id=identity.actual_copy_id, timeline=identity.actual_timeline)
    if cause is Cause.FAILED_OVER:
        _begin_failover(tx, identity)
    elif cause:
        _hold_for_a_person(tx, cause)
    elif _has_restarted(identity, evidence):
        _judge_restart(tx, identity, evidence)
    return True


def advice(cause: str) -> str:
    """What an operator should do about a hold with that cause."""
    if cause == Cause.UNCHECKED:
        return "Start Redis. The hold is then lifted, unless commits turn out to be missing."
    recover = "Run `hitl recover` to send whatever might have run to a person."
    if cause == Cause.LOST_COMMITS:
        return recover
    return f"{recover} If you know that no commit was lost, run `hitl recover --nothing-lost`."


def monitor(database: Database, lease: timedelta) -> None:
    """Beat's periodic check. It also lifts the hold after a failover that provably lost nothing."""
    with database.transaction_with_known_commits() as (tx, evidence):
        check(tx, evidence)
        identity = tx.execute(_IDENTITY).one()
        if identity.failed_over_at:
            _judge_failover(tx, evidence, lease)
        elif evidence.log_id not in (None, identity.log_id):
            # A later failover that keeps this id can have lost only commits that Redis lists.
            _update(tx, log_id=evidence.log_id)


def concern(database: Database) -> str | None:
    """Why `hitl recover` is needed, even if no process has noticed yet. It writes nothing."""
    evidence = database.known_commits()
    with database.snapshot() as tx:
        if not tx.value(_CAN_TELL):
            return None
        hold = holds.for_recovery(tx)
        return _cause(tx, tx.execute(_IDENTITY).one(), evidence) or (hold.reason if hold else None)


def current_hold(database: Database) -> HoldRow | None:
    """Checks now, and returns the hold that awaits `hitl recover`, if there is one."""
    with database.transaction_with_known_commits() as (tx, evidence):
        check(tx, evidence)
        return holds.for_recovery(tx)


def declare(database: Database, actor: audit.Actor) -> HoldRow:
    """Holds on a person's word, for a restore that may have left no sign."""
    with database.transaction_with_known_commits() as (tx, evidence):
        check(tx, evidence)
        _lock(tx)
        _update(tx, failed_over_at=None, check_from=_SERVER_TIME)
        return _lasting_hold(tx) or _hold(tx, Cause.DECLARED, actor)


def lift(database: Database, hold: HoldRow, actor: audit.Actor, ending: RecoveryOutcome) -> bool:
    """Lifts that hold. Returns False, and lifts nothing, if a newer sign of loss has renewed it."""
    with database.transaction_with_known_commits() as (tx, evidence):
        check(tx, evidence)
        _lock(tx)
        current = holds.for_recovery(tx)
        if current and (current.seq, current.created_at) != (hold.seq, hold.created_at):
            return False
        if current:
            _lift(tx, actor, ending)
        return True


def _is_same_server(identity: Any) -> bool:
    stored = identity.copy_id, identity.timeline
    return bool(stored == (identity.actual_copy_id, identity.actual_timeline))


def _has_restarted(identity: Any, evidence: KnownCommits) -> bool:
    """Since the last check with Redis. A process with no Redis leaves the question to others."""
    uses_redis = evidence.is_complete or evidence.is_partial
    return uses_redis and bool(identity.instance != identity.actual_instance)


def _judge_restart(tx: Tx, identity: Any, evidence: KnownCommits) -> None:
    """A restored snapshot looks like a restart, and Redis may be alone in knowing what it lacks."""
    hold = holds.for_recovery(tx)
    if evidence.is_complete:
        _update(tx, instance=identity.actual_instance)
        if hold and hold.reason == Cause.UNCHECKED:
            _lift(tx, audit.SYSTEM, RecoveryOutcome.PROVEN)
    elif identity.instance and not hold:
        _hold(tx, Cause.UNCHECKED)


def _lasting_hold(tx: Tx) -> HoldRow | None:
    """The recovery hold, unless it is one that ends as soon as Redis answers."""
    hold = holds.for_recovery(tx)
    return hold if hold and hold.reason != Cause.UNCHECKED else None


def _cause(tx: Tx, identity: Any, evidence: KnownCommits) -> Cause | None:
    if evidence.has_missing(tx, since=identity.check_from):
        return Cause.LOST_COMMITS
    is_first_use = identity.copy_id is None
    # A database with no workflow has nothing that could run again.
    if is_first_use or _is_same_server(identity) or not tx.value(_HAS_WORKFLOWS):
        return None
    return Cause.FAILED_OVER if identity.copy_id == identity.actual_copy_id else Cause.RESTORED


def _begin_failover(tx: Tx, identity: Any) -> None:
    if identity.failed_over_at:
        _update(tx, failed_over_at=tx.now)
        _hold(tx, Cause.CHECKING)
    elif earlier := _lasting_hold(tx):  # No proof about this failover answers the earlier one.
        _hold_for_a_person(tx, earlier.reason)
    else:
        swept_at = tx.value(sa.select(LastSweepRow.swept_at))
        _update(tx, failed_over_at=tx.now, last_swept_at=swept_at)
        _hold(tx, Cause.CHECKING)


def _judge_failover(tx: Tx, evidence: KnownCommits, lease: timedelta) -> None:
    """No known commit is missing. That is a proof only if no commit can have gone unrecorded.

    Redis must have kept its list throughout. And each process that was running must have reported
    since, because one that could not reach Redis may be the only one to know of a start.
    """
    identity = _lock(tx)
    if identity.failed_over_at is None:
        return
    waited = tx.now - identity.failed_over_at
    is_log_whole = evidence.log_id is not None and evidence.log_id == identity.log_id
    silent = sa.exists().where(
        HeartbeatRow.seen_at.between(identity.last_swept_at - lease, identity.failed_over_at)
    )
    if is_log_whole and waited >= _TIME_TO_SEND and not tx.value(sa.select(silent)):
        _lift(tx, audit.SYSTEM, RecoveryOutcome.PROVEN)
    elif waited > lease + _TIME_TO_SEND or not (is_log_whole or evidence.is_partial):
        _update(tx, failed_over_at=None, check_from=_SERVER_TIME)
        holds.explain_recovery(tx, Cause.FAILED_OVER)
        _alert(tx, Cause.FAILED_OVER)


def _hold_for_a_person(tx: Tx, cause: str) -> None:
    _update(tx, failed_over_at=None, check_from=_SERVER_TIME)
    _hold(tx, cause)
    _alert(tx, cause)


def _hold(tx: Tx, cause: str, actor: audit.Actor = audit.SYSTEM) -> HoldRow:
    audit.record(tx, audit.Event.RECOVERY_NEEDED, actor, DEFAULT_TENANT, cause=str(cause))
    return holds.place_for_recovery(tx, cause, actor.name)


def _alert(tx: Tx, cause: str) -> None:
    remedy = advice(cause)
    log.warning("recovery.needed", cause=str(cause), remedy=remedy)
    title = "Calls are held: the database was restored or has failed over"
    raise_alert(tx, DEFAULT_TENANT, title, f"{cause} No call above low risk starts. {remedy}")


def _lift(tx: Tx, actor: audit.Actor, ending: RecoveryOutcome) -> None:
    _update(tx, failed_over_at=None, instance=commit_log.INSTANCE)
    holds.lift_for_recovery(tx)
    audit.record(tx, audit.Event.RECOVERY_FINISHED, actor, DEFAULT_TENANT, outcome=ending.value)
    log.info("recovery.finished", outcome=ending.value)


def _lock(tx: Tx) -> Any:
    return tx.execute(_IDENTITY.with_for_update(of=DatabaseIdentityRow)).one()


def _update(tx: Tx, **values: Any) -> None:
    tx.execute(sa.update(DatabaseIdentityRow).values(**values))
