"""Checks the database's or an export's audit trail against its seals, in constant memory."""

import json
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import zip_longest
from operator import itemgetter
from typing import Any, NamedTuple, TypedDict

from pydantic import ValidationError

from hitl.audit import chain, copies, seals, trail
from hitl.audit.chain import ProblemKind, Seal, Tampered
from hitl.audit.copies import CopiedSeal, CopyStorage
from hitl.audit.keys import is_valid_signature
from hitl.errors import InvalidInput
from hitl.store.database import Database
from hitl.store.tables import AuditEventRow

MAX_SEAL_DELAY = timedelta(hours=1)
"""How long an event may wait for its seal, or a seal for its copy, before that is reported."""

# An export and a seal get their times from different machines.
_SKEW = timedelta(minutes=1)
_MALFORMED = ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError
_NOT_AN_EXPORT = (
    "Give it the JSON Lines that `hitl audit export` wrote, in UTF-8. CSV has no proof."
)
_fields_of = itemgetter(*chain.FIELDS)


class AuditProblem(TypedDict):
    """Why verification failed. `seq` names the affected event, if that is known."""

    kind: ProblemKind
    seq: int | None
    message: str


@dataclass
class VerificationReport:
    """The result that `hitl audit verify --json` prints. The counts stop at the first problem."""

    ok: bool = True
    problem: AuditProblem | None = None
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
    """The number of seals that are overdue for copying to write-once storage."""
    first_uncopied: int | None = None
    filters: dict[str, Any] = field(default_factory=dict)


class Verifier:
    """Checks seals and events in order, and raises `Tampered` at the first problem.

    The caller passes each seal to `check_seal`, and then that seal's events to `check_event`.
    """

    def __init__(
        self,
        trusted: Collection[str],
        copy: CopyStorage | None = None,
        expected: Collection[str] = (),
        last_seals: Mapping[str, int] | None = None,
    ) -> None:
        """`trusted` has the public keys to trust, and `expected` the seal hashes that must occur.

        `last_seals` has the number of the last seal that each replaced key may sign.
        """
        self.report = VerificationReport(copied=0 if copy else None)
        self.seal_number = 0
        """The number of the last seal that was checked."""
        self._trusted, self._copy, self._expected = trusted, copy, set(expected)
        self._last_seals = last_seals or {}
        self._copied_seals: Iterator[CopiedSeal] = copies.list_seals(copy) if copy else iter(())
        self._next_copied = next(self._copied_seals, None)
        self._copied_by = datetime.now(UTC) - MAX_SEAL_DELAY
        self._unseen: deque[tuple[int, str]] = deque()
        """The `seq` and hash of the current seal's events that have not been checked yet."""
        self._sealed_to: int | None = None
        self._sealed_at: str | None = None
        self._first_unsealed: int | None = None

    def covers(self, seq: int) -> bool:
        """Returns whether the seals that were checked so far reach as far as this event."""
        return self._sealed_to is not None and seq <= self._sealed_to

    def check_seal(self, seal: Seal) -> None:
        """Checks a seal's signature, its link to the previous seal, and any write-once copy."""
        self._require_all_events_seen()
        if self._first_unsealed is not None:
            raise _inserted(self._first_unsealed)
        follows = seal.number == self.seal_number + 1
        if seal.number <= self.seal_number or not (follows or self.report.filters):
            raise self._missing_seal()
        is_copied = self._compare_with_copy(seal)
        what = f"Seal {seal.number}, of events {seal.first_seq} to {seal.last_seq},"
        self.require_signed(
            what, seal.key, seal.signature, bytes.fromhex(seal.hash), seal.first_seq, seal.number
        )
        if follows and seal.previous != (self.report.head or chain.NO_SEAL):
            raise Tampered("seal", seal.first_seq, f"{what} follows another seal than is here.")
        if self._copy and not is_copied and datetime.fromisoformat(seal.at) < self._copied_by:
            self.report.uncopied += 1
            self.report.first_uncopied = self.report.first_uncopied or seal.number
        self.seal_number, self._sealed_to, self._sealed_at = seal.number, seal.last_seq, seal.at
        self._unseen = deque(seal.events)
        self.report.seals += 1
        self.report.head = seal.hash
        self._expected.discard(seal.hash)

    def check_event(self, seq: int, at: str, digest: str) -> None:
        """Checks that the current seal lists this event next, with this hash."""
        report, unseen = self.report, self._unseen
        while unseen and unseen[0][0] < seq:
            if not report.filters:
                raise _removed(unseen[0][0])
            unseen.popleft()
        if not self.covers(seq):
            if self._first_unsealed is None:
                self._first_unsealed, report.unsealed_since = seq, at
            report.unsealed += 1
            return
        if not unseen or unseen[0][0] != seq:
            raise _inserted(seq)
        if unseen.popleft()[1] != digest:
            raise _altered(seq)
        report.sealed += 1
        if self._sealed_at:  # A seal's first event is the one that waited longest.
            wait = datetime.fromisoformat(self._sealed_at) - datetime.fromisoformat(at)
            report.longest_wait_seconds = max(report.longest_wait_seconds, wait.total_seconds())
            self._sealed_at = None

    def check_erasure(self, seq: int, purge_seq: int | None) -> None:
        """Counts an event whose details were erased. Raises `Tampered` if no purge did it."""
        if purge_seq is None:
            raise _altered(seq, ": its params, reasoning or result are gone, and no purge says so")
        self.report.erased += 1

    def finish(self, last_number: int) -> None:
        """Checks that no event or seal is missing at the end, up to seal `last_number`."""
        self._require_all_events_seen()
        if self.seal_number < last_number and not self.report.filters:
            raise self._missing_seal()

    def require_expected(self) -> None:
        if self._expected:
            message = f"No seal has the hash {min(self._expected)}: it was cut off or rewritten."
            raise Tampered("seal", None, message)

    def require_signed(
        self, what: str, key: str, signature: str, message: bytes, seq: int | None, number: int
    ) -> None:
        """Checks a signature, and that its key is trusted for the seals up to seal `number`.

        `what` names the signed thing in the error, and `seq` is the event to blame.
        """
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

    def skip_to_copied_seal_after(self, number: int) -> Seal | None:
        """Returns the first seal in the write-once copy after seal `number`, if there is one."""
        while self._next_copied and self._next_copied.number <= number:
            self._next_copied = next(self._copied_seals, None)
        return self._read_copied(self._next_copied) if self._next_copied else None

    def _missing_seal(self) -> Tampered:
        number = self.seal_number + 1
        if self._next_copied and self._next_copied.number == number:
            return _truncated(self._read_copied(self._next_copied))
        start = "at the start" if self._sealed_to is None else f"after event {self._sealed_to}"
        return Tampered("seal", None, f"Seal {number} or all of its events, {start}, are missing.")

    def _require_all_events_seen(self) -> None:
        if self._unseen and not self.report.filters:
            raise _removed(self._unseen[0][0])

    def _compare_with_copy(self, seal: Seal) -> bool:
        """Returns whether write-once storage has this seal. Raises if its version differs."""
        found = False
        while (copied := self._next_copied) and copied.number <= seal.number:
            if copied.number == seal.number:
                if copied.hash != seal.hash:
                    raise _resealed(self._read_copied(copied), seal)
                self.report.copied = (self.report.copied or 0) + 1
                found = True
            self._next_copied = next(self._copied_seals, None)
        return found

    def _read_copied(self, copied: CopiedSeal) -> Seal:
        """Reads a seal from write-once storage, and checks its hash and its signature."""
        assert self._copy
        what = f"The copy's {copied.name}"
        try:
            seal = Seal.model_validate_json(self._copy.first_line(copied.name))
        except ValidationError:
            seal = None
        if seal is None or seal.hash != copied.hash:
            raise Tampered("seal", None, f"{what} is not the seal that it names.")
        self.require_signed(
            what, seal.key, seal.signature, bytes.fromhex(seal.hash), None, seal.number
        )
        return seal


def verify_database(database: Database, verifier: Verifier) -> VerificationReport:
    """Checks every event and seal that is in the database when the check begins."""
    with _record_problem(verifier.report):
        with database.transaction() as tx:
            head, newest = seals.head(tx), trail.newest_seq(tx)
        last = head.number if head else 0
        upcoming = seals.iter_seals(database, 1, last, strict=True)
        for event in trail.iter_events(database, AuditEventRow.seq <= newest):
            while not verifier.covers(event.seq) and (seal := next(upcoming, None)):
                verifier.check_seal(seal)
            try:
                _check_stored(event, verifier)
            except (TypeError, AttributeError):  # Someone dropped a constraint to store this row.
                raise _altered(event.seq, ": it is malformed") from None
        for seal in upcoming:
            verifier.check_seal(seal)
        verifier.finish(last)
        if copied := verifier.skip_to_copied_seal_after(last):
            with database.transaction() as tx:
                sealed_meanwhile = seals.get_seal(tx, copied.number)
            if not (sealed_meanwhile and sealed_meanwhile.hash == copied.hash):
                raise _truncated(copied)
        verifier.require_expected()
    return verifier.report


def verify_export(lines: Iterable[str], verifier: Verifier) -> VerificationReport:
    """Checks a JSON Lines export. Raises `InvalidInput` if the lines are not an export at all."""
    reader = _ExportReader(verifier)
    with _record_problem(verifier.report):
        for number, line in enumerate(lines, 1):
            if text := line.strip():
                try:
                    reader.check_line(text)
                except _MALFORMED:
                    raise reader.unreadable_line(number) from None
        reader.finish()
    return verifier.report


class _ExportHeader(NamedTuple):
    began_at: datetime
    last_seal: int


class _ExportReader:
    """Passes an export's seals and events to a `Verifier`, and checks the export's signature."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self._header: _ExportHeader | None = None
        self._next_seq: int | None = None
        self._digest = sha256()
        self._key_and_signature: tuple[str, str] | None = None

    def check_line(self, text: str) -> None:
        line = json.loads(text)
        seq, proof = line["seq"], line["proof"]
        self._check_order(seq, proof)
        if "seal" in proof:
            self._verifier.check_seal(Seal.model_validate(proof["seal"]))
        self._verifier.check_event(seq, line["at"], self._hash_event(line))
        if "purge" in proof.get("values", ()):
            self._verifier.check_erasure(seq, proof["values"]["purge"])
        self._next_seq = None if proof["next"] is None else int(proof["next"])
        self._key_and_signature = None
        if end := proof.get("end"):
            self._key_and_signature = str(end["key"]), str(end["signature"])
            text = text.replace(end["signature"], "", 1)
        self._digest.update(f"{text}\n".encode())

    def finish(self) -> None:
        """Checks that the export is complete and signed.

        It also raises if write-once storage has a seal that predates the export but is not in it.
        """
        verifier, header = self._verifier, self._header
        if header is None:
            raise InvalidInput(f"It has no events. {_NOT_AN_EXPORT}")
        if self._next_seq is not None:
            raise _removed(self._next_seq, ": the export is cut short")
        verifier.finish(header.last_seal)
        if self._key_and_signature is None:
            message = "The export is not signed. It was cut short, or made without the audit key."
            raise Tampered("signature", None, message)
        signed = chain.EXPORT_PREFIX + self._digest.digest()
        newest = max(header.last_seal, verifier.seal_number)
        verifier.require_signed("The export", *self._key_and_signature, signed, None, newest)
        copied = verifier.skip_to_copied_seal_after(header.last_seal)
        if copied and datetime.fromisoformat(copied.at) < header.began_at - _SKEW:
            raise _truncated(copied)
        verifier.require_expected()

    def unreadable_line(self, number: int) -> Exception:
        """Returns a malformed line's error: `Tampered` after the header, or else `InvalidInput`."""
        if self._header is None:
            return InvalidInput(f"Line {number} is not an exported event. {_NOT_AN_EXPORT}")
        return Tampered("altered", self._next_seq, f"Line {number} is no longer an exported event.")

    def _check_order(self, seq: int, proof: dict[str, Any]) -> None:
        """Raises unless the export starts with its header and `seq` is the next event expected."""
        if self._header is None:
            if not (header := proof.get("export")):
                message = f"The export's first line was removed or moved: it starts at event {seq}."
                raise Tampered("removed", None, message)
            self._verifier.report.filters = dict(header["filters"])
            self._header = _ExportHeader(datetime.fromisoformat(header["at"]), int(header["seals"]))
        elif self._next_seq is None or seq < self._next_seq:
            raise _inserted(seq)
        elif seq > self._next_seq:
            raise _removed(self._next_seq, " or moved")

    def _hash_event(self, line: dict[str, Any]) -> str:
        """Returns the hash of a line's event, and counts the event if part of it is masked."""
        data, of_data, of_values = line["data"], line["proof"]["data"], line["proof"].get("values")
        values = {name: data.pop(name, None) for name in of_values["names"]} if of_values else {}
        withheld = bool(of_values) and "salt" not in of_values
        self._verifier.report.masked += "salt" not in of_data or (withheld and bool(values))
        values_digest = _digest(of_values, values) if of_values else None
        return chain.event_hash(_fields_of(line), _digest(of_data, data), values_digest)


def _digest(proof: dict[str, str], content: dict[str, Any]) -> str:
    """Returns the salted digest of `content`, or the digest in `proof` if that has no salt."""
    if "salt" in proof:
        return chain.salted_digest(bytes.fromhex(proof["salt"]), content)
    return proof["digest"]


def _check_stored(event: trail.StoredEvent, verifier: Verifier) -> None:
    verifier.check_event(event.seq, chain.timestamp(event.at), event.hash())
    if event.erased:
        verifier.check_erasure(event.seq, event.purge_seq)
    elif event.values_digest is not None:
        if event.values_salt is None:
            raise _altered(event.seq, ": it is malformed")
        if chain.salted_digest(event.values_salt, event.values) != event.values_digest.hex():
            raise _altered(event.seq, ": its params, reasoning or result do not match their digest")


@contextmanager
def _record_problem(report: VerificationReport) -> Iterator[None]:
    """Catches `Tampered`, and stores it in the report."""
    try:
        yield
    except Tampered as error:
        report.ok = False
        report.problem = {"kind": error.kind, "seq": error.seq, "message": str(error)}


def _altered(seq: int, how: str = "") -> Tampered:
    return Tampered("altered", seq, f"Event {seq} was altered{how}.")


def _removed(seq: int, how: str = "") -> Tampered:
    return Tampered("removed", seq, f"Event {seq} was removed{how}.")


def _inserted(seq: int, how: str = "") -> Tampered:
    return Tampered("inserted", seq, f"Event {seq} was inserted{how}.")


def _truncated(copied: Seal) -> Tampered:
    return Tampered(
        "removed",
        copied.first_seq,
        f"The trail was cut at event {copied.first_seq}: only the copy has seal {copied.number}.",
    )


def _resealed(copied: Seal, seal: Seal) -> Tampered:
    """Returns the error for a seal that differs from the same seal in write-once storage.

    The error names the first changed event, if that can be told.
    """
    how = f", and sealed again: the copy has another seal {seal.number}"
    for then, now in zip_longest(copied.events, seal.events):
        if then is None:
            break  # The events were sealed again in a larger batch, which hides the change.
        if now is None or then[0] < now[0]:
            return _removed(then[0], how)
        if then != now:
            return _altered(now[0], how) if then[0] == now[0] else _inserted(now[0], how)
    message = f"The trail was sealed again from event {seal.first_seq}: the copy has another seal."
    return Tampered("seal", seal.first_seq, message)
