"""Hashes events and seals. The format is permanent: auditors follow docs/reference/audit.md."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any

from pydantic import BaseModel, Field

from hitl.errors import HitlError

FIELDS = (
    *("seq", "at", "event", "actor", "via", "tenant"),
    *("workflow_id", "call_id", "approval_id", "model", "trace_id"),
)
"""An event's, besides `data`."""
NO_SEAL = "0" * 64
"""What the first seal follows."""
EXPORT_PREFIX = b"hitl export 1"

canonical_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Seal(BaseModel):
    number: int
    at: str
    previous: str
    key: str
    events: Annotated[list[tuple[int, str]], Field(min_length=1)]
    """The seq and hash of each, in order."""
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
    """The first thing found wrong. `seq` is the event, if it can be known."""

    def __init__(self, kind: str, seq: int | None, message: str) -> None:
        super().__init__(message)
        self.kind, self.seq = kind, seq


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def salted_digest(salt: bytes, content: Any) -> str:
    """With its salt withheld, it gives no way to guess at the content."""
    return sha256(salt + canonical_json(content).encode()).hexdigest()


def event_hash(fields: Sequence[Any], data_digest: str, values_digest: str | None) -> str:
    return sha256(canonical_json([*fields, data_digest, values_digest]).encode()).hexdigest()
