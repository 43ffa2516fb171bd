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
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store.tables import AuditEventRow
from hitl.store.transaction import Tx

# A key belongs to no tenant, so its changes go in the default tenant's trail.
_CHANGES = (
    sa.select(AuditEventRow.data)
    .filter_by(tenant=DEFAULT_TENANT, workflow_id=None, event=Event.AUDIT_KEY_CHANGED)
    .order_by(AuditEventRow.seq)
)


@dataclass(frozen=True)
class FormerKey:
    """A public key that was replaced, and the point in the trail at which that happened."""

    key: str
    replaced_at: str
    head: str
    """The hash of the newest seal at that time, which the trail must still contain."""
    last_seal: int
    """The number of the newest seal when the key was replaced. The key may sign no later seal."""

    @property
    def statement(self) -> bytes:
        """The message that the new key signs."""
        text = f"hitl former key 1 {self.key} {self.replaced_at} {self.head} {self.last_seal}"
        return text.encode(errors="replace")


def trusted_former_keys(
    tx: Tx, trusted: Iterable[str], last_seals: Mapping[str, int] | None = None
) -> list[FormerKey]:
    """Returns the earlier signing keys that the `trusted` keys replaced, directly or in a chain.

    `last_seals` maps a retired key to the number of the last seal that it may sign. A replacement
    that the key signed after that seal is ignored.
    """
    changes = _read_changes(tx)
    limits: dict[str, float] = {key: (last_seals or {}).get(key, math.inf) for key in trusted}
    found: dict[FormerKey, None] = {}
    while more := [
        former
        for signed_by, former in changes
        if former not in found and former.last_seal <= limits.get(signed_by, -1)
    ]:
        for former in more:
            found[former] = None
            limits[former.key] = max(limits.get(former.key, 0), former.last_seal)
    return list(found)


def times_replaced(tx: Tx, key: str) -> int:
    """Counts the recorded replacements of a key, whether or not a trusted key signed them."""
    return sum(former.key == key for _, former in _read_changes(tx))


def record_key_change(tx: Tx, signer: Signer, former_key: str) -> bool:
    """Records that `signer` replaces `former_key`. Returns False instead if there is no seal."""
    seals.pause_sealers(tx)  # A beat that still has the former key must not seal after this head.
    head = seals.head(tx)
    if head is None:
        return False
    # The database's clock is not used, since its superuser can set it.
    former = FormerKey(former_key, timestamp(datetime.now(UTC)), head.hash, head.number)
    record(
        tx,
        Event.AUDIT_KEY_CHANGED,
        SYSTEM,
        DEFAULT_TENANT,
        key=signer.key,
        former_key=former.key,
        replaced_at=former.replaced_at,
        head=former.head,
        last_seal=former.last_seal,
        signature=signer.sign(former.statement),
    )
    return True


def _read_changes(tx: Tx) -> list[tuple[str, FormerKey]]:
    """Returns the new key and the replaced key of each correctly signed change, oldest first."""
    return [change for data in tx.execute(_CHANGES).scalars() if (change := _parse_change(data))]


def _parse_change(data: object) -> tuple[str, FormerKey] | None:
    """Returns the new key and the replaced key in an event, or None if its signature is wrong."""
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
