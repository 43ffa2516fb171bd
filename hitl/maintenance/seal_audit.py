"""Beat's task that seals the audit trail, and schedules a worker to copy the seals."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Protocol

from hitl.alerts import raise_alert
from hitl.audit import key_rotation, keys
from hitl.audit.copies import open_copy
from hitl.audit.seals import Sealer, unsealed_since
from hitl.errors import BrokerUnavailable
from hitl.logs import log
from hitl.maintenance import copy_audit
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.settings import Settings
from hitl.store.database import Database
from hitl.store.transaction import Tx

# An event that stays unsealed for this long shows that no other beat is sealing.
_TAKE_OVER_AFTER = timedelta(seconds=45)


class KeyStore(Protocol):
    """Remembers, outside the database, which public key sealed last. It may forget."""

    def audit_key(self) -> str | None: ...

    def set_audit_key(self, key: str) -> None: ...


def make_seal_task(database: Database, settings: Settings, store: KeyStore) -> Callable[[], None]:
    """Returns the task that seals new events. Malformed audit settings raise at once."""
    keys.trusted_keys(settings)
    copy = open_copy(settings.hitl_audit_copy) if settings.hitl_audit_copy else None
    signer = keys.load_signer(settings)
    if signer is None:
        log.warning("audit.not_sealing", fix="Set HITL_AUDIT_KEY or HITL_SECRET_KEY.")
        return lambda: None
    log.info("audit.sealing", public_key=signer.key)
    tracker = None if settings.hitl_audit_key else _KeyTracker(database, signer, store)
    sealer = Sealer(database, signer, tracker.is_current if tracker else None)

    def seal() -> None:
        if tracker:
            with suppress(BrokerUnavailable):  # Sealing does not wait for Redis.
                tracker.update()
        sealer.seal()
        if copy:
            with database.transaction() as tx:
                copy_audit.schedule(tx, copy.place)

    return seal


class _KeyTracker:
    """Notices that the key derived from HITL_SECRET_KEY has changed since beat last ran.

    The former key is never read from the database, where a forger's seals look like real ones.
    In a rolling restart, the beat with the replaced key stops sealing, since its seals would not be
    trusted. It takes over again if the beat with the new key goes away.
    """

    def __init__(self, database: Database, signer: keys.Signer, store: KeyStore) -> None:
        self._database, self._signer, self._store = database, signer, store
        self._has_checked_store = False
        self._times_replaced: int | None = None

    def is_current(self, tx: Tx) -> bool:
        """Returns False if another key has replaced this beat's key since it began to seal."""
        return key_rotation.times_replaced(tx, self._signer.key) == self._times_replaced

    def update(self) -> None:
        """Records a change of key if there was one, and remembers this key as the latest."""
        with self._database.transaction() as tx:
            times = key_rotation.times_replaced(tx, self._signer.key)
            if self._times_replaced is not None and times > self._times_replaced:
                waiting = unsealed_since(tx)
                if waiting is None or tx.now - waiting < _TAKE_OVER_AFTER:
                    return
                self._has_checked_store = False
        self._times_replaced = times
        if not self._has_checked_store:  # A key changes only with a restart or a takeover.
            former = self._store.audit_key()
            if former and former != self._signer.key:
                self._trust_former_key(former)
            self._has_checked_store = True
        self._store.set_audit_key(self._signer.key)  # Redis may have been flushed.

    def _trust_former_key(self, former: str) -> None:
        with self._database.transaction() as tx:
            if key_rotation.record_key_change(tx, self._signer, former):
                detail = (
                    f"Earlier seals, by {former}, are still trusted. This is expected if "
                    "HITL_SECRET_KEY was just changed. If it was not, somebody who can write to "
                    "Redis may have added a key of their own."
                )
                raise_alert(tx, DEFAULT_TENANT, "The audit trail has a new key", detail)
