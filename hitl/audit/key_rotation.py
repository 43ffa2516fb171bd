"""Keeps earlier seals trusted when HITL_SECRET_KEY, and so the key derived from it, changes.

The new key signs the former one into the trail. Only a trusted key's signature counts, so whoever
can merely write to the database cannot add a key. The newest seal's number and hash are signed too,
so whoever has the former secret can neither rewrite what it sealed nor seal anything later.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from hitl.audit import seals
from hitl.audit.chain import timestamp
from hitl.audit.events import Event
from hitl.audit.keys import PUBLIC_KEY, Signer, is_valid_signature
from hitl.audit.trail import SYSTEM, record
from hitl.store.tables import AuditEventRow
from hitl.store.transaction import Tx

_CHANGES = (
    sa.select(AuditEventRow.data)
    .filter_by(tenant="default", workflow_id=None, event=Event.AUDIT_KEY_CHANGED)
    .order_by(AuditEventRow.seq)
)


@dataclass(frozen=True)
class FormerKey:
    key: str
    replaced_at: str
    head: str
    """The hash of the newest seal at that time, which the trail must still contain."""
    last_seal: int
    """The number of that seal. The key is not trusted for a later one."""

    @property
    def statement(self) -> bytes:
        text = f"hitl former key 1 {self.key} {self.replaced_at} {self.head} {self.last_seal}"
        return text.encode(errors="replace")


def trusted_former_keys(
    tx: Tx, trusted: Iterable[str], last_seals: Mapping[str, int] | None = None
) -> list[FormerKey]:
    """Returns the keys that the trusted ones replaced, and those that they replaced in turn.

    `last_seals` limits some of the trusted keys. No key can vouch beyond its own last seal.
    """
    changes = _changes(tx)
    reach: dict[str, float] = {key: (last_seals or {}).get(key, math.inf) for key in trusted}
    found: dict[FormerKey, None] = {}
    while more := [
        former
        for signed_by, former in changes
        if former not in found and former.last_seal <= reach.get(signed_by, -1)
    ]:
        for former in more:
            found[former] = None
            reach[former.key] = max(reach.get(former.key, 0), former.last_seal)
    return list(found)


def times_replaced(tx: Tx, key: str) -> int:
    """How often the trail says that this key was replaced, whoever says so."""
    return sum(former.key == key for _, former in _changes(tx))


def record_key_change(tx: Tx, signer: Signer, former_key: str) -> bool:
    """Records the change, and returns True. An empty trail needs no former key."""
    seals.pause_sealers(tx)  # A beat that still has the former key must not seal after this head.
    head = seals.head(tx)
    if head is None:
        return False
    # Not the database's clock, which its superuser can set.
    former = FormerKey(former_key, timestamp(datetime.now(UTC)), head.hash, head.number)
    record(
        tx,
        Event.AUDIT_KEY_CHANGED,
        SYSTEM,
        "default",
        key=signer.key,
        former_key=former.key,
        replaced_at=former.replaced_at,
        head=former.head,
        last_seal=former.last_seal,
        signature=signer.sign(former.statement),
    )
    return True


def _changes(tx: Tx) -> list[tuple[str, FormerKey]]:
    return [change for data in tx.execute(_CHANGES).scalars() if (change := _verified(data))]


def _verified(data: object) -> tuple[str, FormerKey] | None:
    """Returns the key that signed an event and the key that it replaced, unless it is forged."""
    match data:
        case {
            "key": str(key),
            "former_key": str(former_key),
            "replaced_at": str(replaced_at),
            "head": str(head),
            "last_seal": int(last_seal),
            "signature": str(signature),
        }:
            former = FormerKey(former_key, replaced_at, head, last_seal)
            if PUBLIC_KEY.fullmatch(former_key) and is_valid_signature(
                key, signature, former.statement
            ):
                return key, former
    return None
