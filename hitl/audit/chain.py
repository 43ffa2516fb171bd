"""Hashes events and seals. The format is permanent: auditors follow docs/reference/audit.md."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from hitl.errors import HitlError

FIELDS = (
    *("seq", "at", "event", "actor", "via", "tenant"),
    *("workflow_id", "call_id", "approval_id", "model", "trace_id"),
)
"""The fields of an event other than `data`, in the order in which they are hashed."""
NO_SEAL = "0" * 64
"""The `previous` hash of the first seal."""
EXPORT_PREFIX = b"hitl export 1"
"""Precedes an export's hash in the signed message, so the signature cannot pass for a seal's."""

ProblemKind = Literal[
    "altered", "removed", "inserted", "seal", "signature", "untrusted", "restored"
]

canonical_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Seal(BaseModel):
    """A signed list of event hashes. Each seal has the previous one's hash, forming a chain."""

    number: int
    at: str
    previous: str
    key: str
    events: Annotated[list[tuple[int, str]], Field(min_length=1)]
    """The `seq` and the hash of each event, in order."""
    signature: str

    @cached_property
    def hash(self) -> str:
        signed = ["hitl seal 1", self.number, self.at, self.previous, self.key, self.events]
        return sha256(canonical_json(signed).encode()).hexdigest()

    @property
    def first_seq(self) -> int:
        return self.events[0][0]

    @property
    def last_seq(self) -> int:
        return self.events[-1][0]


class Tampered(HitlError):
    """The audit trail has been changed. `seq` names the affected event, if that is known."""

    def __init__(self, kind: ProblemKind, seq: int | None, message: str) -> None:
        super().__init__(message)
        self.kind, self.seq = kind, seq


def timestamp(moment: datetime) -> str:
    """Formats a time as it is hashed and exported: ISO 8601 in UTC, with microseconds."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def salted_digest(salt: bytes, content: Any) -> str:
    """Returns the hash of a salt and some JSON. Without the salt, no guess can be tested."""
    return sha256(salt + canonical_json(content).encode()).hexdigest()


def event_hash(fields: Sequence[Any], data_digest: str, values_digest: str | None) -> str:
    return sha256(canonical_json([*fields, data_digest, values_digest]).encode()).hexdigest()
