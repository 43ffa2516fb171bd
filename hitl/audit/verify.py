"""Compares events with their seals, in one pass, wherever they were read from.

JOINED: Checks the database, or an export, in linear time and constant memory.
"""

import json
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import zip_longest
from operator import itemgetter
from typing import Any

from pydantic import ValidationError

from hitl.audit import copies, seals, trail
from hitl.audit.chain import (
    EXPORT_PREFIX,
    FIELDS,
    NO_SEAL,
    Seal,
    Tampered,
    event_hash,
    salted_digest,
)
from hitl.audit.copies import CopiedSeal, CopyStorage
from hitl.audit.keys import is_valid_signature
from hitl.errors import InvalidInput
from hitl.store.database import Database
from hitl.store.tables import AuditEventRow

MAX_SEAL_DELAY = timedelta(hours=1)
"""For an event to get its seal, or a seal to reach the copy."""


@dataclass
class VerificationReport:
    """What passed, up to the first problem."""

    ok: bool = True
    problem: dict[str, Any] | None = None
    sealed: int = 0
    unsealed: int = 0
    unsealed_since: str | None = None
    erased: int = 0
    masked: int = 0
    seals: int = 0
    head: str | None = None
    keys: list[str] = field(default_factory=list)
    longest_wait_seconds: float = 0
    copied: int | None = None
    uncopied: int = 0
    """Seals that the copy should have by now, and lacks."""
    first_uncopied: int | None = None
    filters: dict[str, Any] = field(default_factory=dict)


def event_altered(seq: int, how: str = "") -> Tampered:
    return Tampered("altered", seq, f"Event {seq} was altered{how}.")


def event_removed(seq: int, how: str = "") -> Tampered:
    return Tampered("removed", seq, f"Event {seq} was removed{how}.")


def event_inserted(seq: int, how: str = "") -> Tampered:
    return Tampered("inserted", seq, f"Event {seq} was inserted{how}.")


class Verifier:
    """Give it each seal, then that seal's events. It raises `Tampered` at the first fault."""

    def __init__(
        self,
        trusted: Collection[str],
        copy: CopyStorage | None = None,
        expected: Collection[str] = (),
        last_seals: Mapping[str, int] | None = None,
    ) -> None:
        """`last_seals` has the number of the last seal that each replaced key may sign."""
        self._last_seals = last_seals or {}
        self.report = VerificationReport(copied=0 if copy else None)
        self.number = 0
        """Of the latest seal."""
        self._trusted, self._copy, self._expected = trusted, copy, set(expected)
        self._listed: Iterator[CopiedSeal] = copies.list_seals(copy) if copy else iter(())
        self._next_copied = next(self._listed, None)
        self._copied_by = datetime.now(UTC) - MAX_SEAL_DELAY
        self._awaited: deque[tuple[int, str]] = deque()
        self._sealed_to: int | None = None
        self._sealed_at: str | None = None
        self._first_unsealed: int | None = None

    def covers(self, seq: int) -> bool:
        return self._sealed_to is not None and seq <= self._sealed_to

    def seal(self, seal: Seal) -> None:
        self._require_all_seen()
        if self._first_unsealed is not None:
            raise event_inserted(self._first_unsealed)
        follows = seal.number == self.number + 1
        if seal.number <= self.number or not (follows or self.report.filters):
            raise self.missing_seal()
        is_copied = self._compare_with_copy(seal)
        what = f"Seal {seal.number}, of events {seal.first_seq} to {seal.last_seq},"
        self.require_signed(
            what, seal.key, seal.signature, bytes.fromhex(seal.hash), seal.first_seq, seal.number
        )
        if follows and seal.previous != (self.report.head or NO_SEAL):
            raise Tampered("seal", seal.first_seq, f"{what} follows another seal than is here.")
        if self._copy and not is_copied and datetime.fromisoformat(seal.at) < self._copied_by:
            self.report.uncopied += 1
            self.report.first_uncopied = self.report.first_uncopied or seal.number
        self.number, self._sealed_to, self._sealed_at = seal.number, seal.last_seq, seal.at
        self._awaited = deque(seal.events)
        self.report.seals += 1
        self.report.head = seal.hash
        self._expected.discard(seal.hash)

    def event(self, seq: int, at: str, digest: str) -> None:
        report, awaited = self.report, self._awaited
        while awaited and awaited[0][0] < seq:
            if not report.filters:
                raise event_removed(awaited[0][0])
            awaited.popleft()
        if not self.covers(seq):
            if self._first_unsealed is None:
                self._first_unsealed, report.unsealed_since = seq, at
            report.unsealed += 1
            return
        if not awaited or awaited[0][0] != seq:
            raise event_inserted(seq)
        if awaited.popleft()[1] != digest:
            raise event_altered(seq)
        report.sealed += 1
        if self._sealed_at:
            wait = datetime.fromisoformat(self._sealed_at) - datetime.fromisoformat(at)
            report.longest_wait_seconds = max(report.longest_wait_seconds, wait.total_seconds())
            self._sealed_at = None

    def erased(self, seq: int, purge: int | None) -> None:
        """`purge` is the seq of its workflow's `workflow.purged`."""
        if purge is None:
            raise event_altered(
                seq, ": its params, reasoning or result are gone, and no purge says so"
            )
        self.report.erased += 1

    def finish(self, last_number: int) -> None:
        """`last_number` is that of the newest seal that there should have been."""
        self._require_all_seen()
        if self.number < last_number and not self.report.filters:
            raise self.missing_seal()

    def require_expected(self) -> None:
        if self._expected:
            message = f"No seal has the hash {min(self._expected)}: it was cut off or rewritten."
            raise Tampered("seal", None, message)

    def require_signed(
        self, what: str, key: str, signature: str, message: bytes, seq: int | None, number: int
    ) -> None:
        """`number` is that of the newest seal that the signature covers."""
        if key not in self._trusted:
            raise Tampered(
                "untrusted",
                seq,
                f"{what} is signed by a key that is not trusted: {key[:72]}. If HITL_SECRET_KEY "
                "has just been changed, restart `hitl beat` first. If it is a former key, as "
                "`hitl audit key` prints it with the old secret or as beat logged it, give it "
                "with --key or HITL_AUDIT_PUBLIC_KEYS. Otherwise the trail was rewritten.",
            )
        if number > self._last_seals.get(key, number):
            raise Tampered(
                "untrusted",
                seq,
                f"{what} is signed by a key that was replaced after seal {self._last_seals[key]}: "
                f"{key}. If hitl was started with the old HITL_SECRET_KEY again, restart `hitl "
                "beat` with the new one. Otherwise someone who has the old secret forged it.",
            )
        if not is_valid_signature(key, signature, message):
            raise Tampered("signature", seq, f"{what} was changed after it was signed.")
        if key not in self.report.keys:
            self.report.keys.append(key)

    def copied_after(self, number: int) -> Seal | None:
        """The first seal in the copy beyond this one."""
        while self._next_copied and self._next_copied.number <= number:
            self._next_copied = next(self._listed, None)
        return self._read(self._next_copied) if self._next_copied else None

    def missing_seal(self) -> Tampered:
        number = self.number + 1
        if self._next_copied and self._next_copied.number == number:
            return trail_truncated(self._read(self._next_copied))
        start = "at the start" if self._sealed_to is None else f"after event {self._sealed_to}"
        return Tampered("seal", None, f"Seal {number} or all of its events, {start}, are missing.")

    def _require_all_seen(self) -> None:
        if self._awaited and not self.report.filters:
            raise event_removed(self._awaited[0][0])

    def _compare_with_copy(self, seal: Seal) -> bool:
        """Whether the copy has it."""
        found = False
        while (copied := self._next_copied) and copied.number <= seal.number:
            if copied.number == seal.number:
                if copied.hash != seal.hash:
                    raise _difference(self._read(copied), seal)
                self.report.copied = (self.report.copied or 0) + 1
                found = True
            self._next_copied = next(self._listed, None)
        return found

    def _read(self, copied: CopiedSeal) -> Seal:
        assert self._copy
        try:
            seal = Seal.model_validate_json(self._copy.first_line(copied.name))
        except ValidationError:
            seal = None
        if seal is None or seal.hash != copied.hash:
            raise Tampered("seal", None, f"The copy's {copied.name} is not the seal that it names.")
        what = f"The copy's {copied.name}"
        self.require_signed(
            what, seal.key, seal.signature, bytes.fromhex(seal.hash), None, seal.number
        )
        return seal


def trail_truncated(copied: Seal) -> Tampered:
    return Tampered(
        "removed",
        copied.first_seq,
        f"The trail was cut at event {copied.first_seq}: only the copy has seal {copied.number}.",
    )


def _difference(copied: Seal, here: Seal) -> Tampered:
    how = f", and sealed again: the copy has another seal {here.number}"
    for then, now in zip_longest(copied.events, here.events):
        if then is None:
            break  # Sealed again in a larger batch, which hides where the change is.
        if now is None or then[0] < now[0]:
            return event_removed(then[0], how)
        if then != now:
            return event_altered(now[0], how) if then[0] == now[0] else event_inserted(now[0], how)
    message = f"The trail was sealed again from event {here.first_seq}: the copy has another seal."
    return Tampered("seal", here.first_seq, message)


_NOT_AN_EXPORT = (
    "Give it the JSON Lines that `hitl audit export` wrote, in UTF-8. CSV has no proof."
)
# An export and a seal are timed by different machines.
_SKEW = timedelta(minutes=1)
_MALFORMED = ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError
_fields_of = itemgetter(*FIELDS)


def verify_database(database: Database, check: Verifier) -> VerificationReport:
    with _reporting(check.report):
        with database.transaction() as tx:
            head, newest = seals.head(tx), trail.newest_seq(tx)
        last = head.number if head else 0
        upcoming = seals.iter_seals(database, 1, last, strict=True)
        for row in trail.iter_events(database, AuditEventRow.seq <= newest):
            seq = row[0]
            while not check.covers(seq) and (seal := next(upcoming, None)):
                check.seal(seal)
            try:
                _check_stored(row, check)
            except (TypeError, AttributeError):  # A constraint was dropped to let it in.
                raise event_altered(seq, ": it is malformed") from None
        for seal in upcoming:
            check.seal(seal)
        check.finish(last)
        if copied := check.copied_after(last):
            with database.transaction() as tx:
                sealed_meanwhile = seals.get_seal(tx, copied.number)
            if not (sealed_meanwhile and sealed_meanwhile.hash == copied.hash):
                raise trail_truncated(copied)
        check.require_expected()
    return check.report


def _check_stored(row: trail.StoredEvent, check: Verifier) -> None:
    *_, data, salt, values_digest, values_salt, content, erased, purge = row
    fields, claimed = trail.fields_of(row), values_digest and values_digest.hex()
    seq, at = fields[:2]
    check.event(seq, at, event_hash(fields, salted_digest(salt, data), claimed))
    if erased:
        check.erased(seq, purge)
    elif values_digest is not None and salted_digest(values_salt, content) != claimed:
        raise event_altered(seq, ": its params, reasoning or result do not match their digest")


def verify_export(lines: Iterable[str], check: Verifier) -> VerificationReport:
    export = _Export(check)
    with _reporting(check.report):
        for number, line in enumerate(lines, 1):
            if text := line.strip():
                try:
                    export.read(text)
                except _MALFORMED:
                    raise export.unreadable(number) from None
        export.finish()
    return check.report


class _Export:
    def __init__(self, check: Verifier) -> None:
        self._check = check
        self._header: tuple[datetime, int] | None = None
        self._next: int | None = None
        self._digest = sha256()
        self._end: tuple[str, str] | None = None

    def read(self, text: str) -> None:
        line = json.loads(text)
        seq, proof = line["seq"], line["proof"]
        self._require_in_place(seq, proof)
        if "seal" in proof:
            self._check.seal(Seal.model_validate(proof["seal"]))
        self._check.event(seq, line["at"], self._hash(line))
        if "purge" in proof.get("values", ()):
            self._check.erased(seq, proof["values"]["purge"])
        self._next = None if proof["next"] is None else int(proof["next"])
        self._end = None
        if end := proof.get("end"):
            self._end = str(end["key"]), str(end["signature"])
            text = text.replace(end["signature"], "", 1)
        self._digest.update(f"{text}\n".encode())

    def finish(self) -> None:
        check = self._check
        if self._header is None:
            raise InvalidInput(f"It has no events. {_NOT_AN_EXPORT}")
        began, last = self._header
        if self._next is not None:
            raise event_removed(self._next, ": the export is cut short")
        check.finish(last)
        if self._end is None:
            message = "The export is not signed. It was cut short, or made without the audit key."
            raise Tampered("signature", None, message)
        signed = EXPORT_PREFIX + self._digest.digest()
        check.require_signed("The export", *self._end, signed, None, max(last, check.number))
        copied = check.copied_after(last)
        if copied and datetime.fromisoformat(copied.at) < began - _SKEW:
            raise trail_truncated(copied)
        check.require_expected()

    def unreadable(self, number: int) -> Exception:
        if self._header is None:
            return InvalidInput(f"Line {number} is not an exported event. {_NOT_AN_EXPORT}")
        return Tampered("altered", self._next, f"Line {number} is no longer an exported event.")

    def _require_in_place(self, seq: int, proof: dict[str, Any]) -> None:
        if self._header is None:
            if not (header := proof.get("export")):
                message = f"The export's first line was removed or moved: it starts at event {seq}."
                raise Tampered("removed", None, message)
            self._check.report.filters = dict(header["filters"])
            self._header = datetime.fromisoformat(header["at"]), int(header["seals"])
        elif self._next is None or seq < self._next:
            raise event_inserted(seq)
        elif seq > self._next:
            raise event_removed(self._next, " or moved")

    def _hash(self, line: dict[str, Any]) -> str:
        data, of_data, of_values = line["data"], line["proof"]["data"], line["proof"].get("values")
        values = {name: data.pop(name, None) for name in of_values["names"]} if of_values else {}
        withheld = bool(of_values) and "salt" not in of_values
        self._check.report.masked += "salt" not in of_data or (withheld and bool(values))
        values_digest = _digest(of_values, values) if of_values else None
        return event_hash(_fields_of(line), _digest(of_data, data), values_digest)


def _digest(proof: dict[str, str], content: dict[str, Any]) -> str:
    return (
        salted_digest(bytes.fromhex(proof["salt"]), content) if "salt" in proof else proof["digest"]
    )


@contextmanager
def _reporting(report: VerificationReport) -> Iterator[None]:
    try:
        yield
    except Tampered as found:
        report.ok = False
        report.problem = {"kind": found.kind, "seq": found.seq, "message": str(found)}
