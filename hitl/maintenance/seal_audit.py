"""Beat's part in the audit trail: it seals, and leaves the copying to a worker."""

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

_ABANDONED = timedelta(seconds=45)
"""An event that has waited this long shows that no other beat is sealing."""


class KeyStore(Protocol):
    """Remembers, outside the database, which public key sealed last. It may forget."""

    def audit_key(self) -> str | None: ...

    def set_audit_key(self, key: str) -> None: ...


def make_seal_task(database: Database, settings: Settings, store: KeyStore) -> Callable[[], None]:
    """Gives what takes one turn. A malformed setting is refused now, not at the next audit."""
    keys.trusted_keys(settings)
    copy = open_copy(settings.hitl_audit_copy) if settings.hitl_audit_copy else None
    signer = keys.load_signer(settings)
    if signer is None:
        log.warning("audit.not_sealing", fix="Set HITL_AUDIT_KEY or HITL_SECRET_KEY.")
        return lambda: None
    log.info("audit.sealing", public_key=signer.key)
    tracker = None if settings.hitl_audit_key else _KeyTracker(database, signer, store)
    sealer = Sealer(database, signer, tracker.is_current if tracker else None)

    def turn() -> None:
        if tracker:
            with suppress(BrokerUnavailable):  # Sealing does not wait for Redis.
                tracker.update()
        sealer.seal()
        if copy:
            with database.transaction() as tx:
                copy_audit.schedule(tx, copy.place)

    return turn


class _KeyTracker:
    """Notices that the key derived from HITL_SECRET_KEY has changed since beat last ran.

    It never takes the former key from the database, where a forger's seals look the same.

    In a rolling restart, the beat whose key was replaced stops sealing, since its seals would no
    longer be trusted. If the other beat goes away instead, this one takes over again.
    """

    def __init__(self, database: Database, signer: keys.Signer, store: KeyStore) -> None:
        self._database, self._signer, self._store = database, signer, store
        self._has_looked = False
        self._times_replaced: int | None = None

    def is_current(self, tx: Tx) -> bool:
        """Whether no other key has replaced this one since it began to seal."""
        return key_rotation.times_replaced(tx, self._signer.key) == self._times_replaced

    def update(self) -> None:
        with self._database.transaction() as tx:
            times = key_rotation.times_replaced(tx, self._signer.key)
            if self._times_replaced is not None and times > self._times_replaced:
                waiting = unsealed_since(tx)
                if waiting is None or tx.now - waiting < _ABANDONED:
                    return
                self._has_looked = False
        self._times_replaced = times
        if not self._has_looked:  # A key changes only with a restart or a takeover.
            former = self._store.audit_key()
            if former and former != self._signer.key:
                self._vouch(former)
            self._has_looked = True
        self._store.set_audit_key(self._signer.key)  # At each turn, since Redis may be flushed.

    def _vouch(self, former: str) -> None:
        with self._database.transaction() as tx:
            if key_rotation.record_key_change(tx, self._signer, former):
                detail = (
                    f"Earlier seals, by {former}, are still trusted. This is expected if "
                    "HITL_SECRET_KEY was just changed. If it was not, somebody who can write to "
                    "Redis may have added a key of their own."
                )
                raise_alert(tx, DEFAULT_TENANT, "The audit trail has a new key", detail)
