"""Writes events out as they are shown elsewhere, each with what it takes to check it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from hashlib import sha256
from itertools import chain, pairwise
from typing import Any, cast

import sqlalchemy as sa
from pydantic import ValidationError

from hitl.audit import seals, trail
from hitl.audit.chain import EXPORT_PREFIX, FIELDS, Seal, Tampered, salted_digest, timestamp
from hitl.audit.keys import Signer
from hitl.audit.trail import load_values
from hitl.store.database import Database
from hitl.store.tables import AuditEventRow
from hitl.text import escape_invisible, to_json

ExportLine = dict[str, Any]

compact_json = json.JSONEncoder(separators=(",", ":")).encode
"""ASCII only, which spells out whatever a terminal might obey."""

# Where commas are decimal points, a spreadsheet starts a new cell at each semicolon.
_FORMULA = r"""(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])"""
_IN_TEXT = re.compile(rf"(^|[;\t\n]){_FORMULA}")
_IN_JSON = re.compile(f";{_FORMULA}")


@dataclass(frozen=True)
class ExportFilters:
    tenant: str | None = None
    workflow_id: str | None = None
    call_id: str | None = None
    approval_id: str | None = None
    actor: str | None = None
    event: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    def given(self) -> dict[str, Any]:
        return {
            name: timestamp(value) if isinstance(value, datetime) else value
            for name, value in asdict(self).items()
            if value not in (None, ())
        }

    def conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        for name in ("tenant", "workflow_id", "call_id", "approval_id", "actor"):
            if (value := getattr(self, name)) is not None:
                yield getattr(AuditEventRow, name) == value
        if self.event:
            yield AuditEventRow.event.in_(self.event)
        if self.since:
            yield AuditEventRow.at >= self.since
        if self.until:
            yield AuditEventRow.at < self.until


def json_lines(database: Database, filters: ExportFilters, signer: Signer | None) -> Iterator[str]:
    """The first line says what was asked for, and the last signs them all."""
    began = timestamp(datetime.now(UTC))
    with database.transaction() as tx:
        # Later seals are left out: one may hold an event that came too late for its page.
        head, newest = seals.head(tx), trail.newest_seq(tx)
    header = {"at": began, "filters": filters.given(), "seals": head.number if head else 0}
    found = iter_lines(database, AuditEventRow.seq <= newest, *filters.conditions())
    digest = sha256()
    for line, following in pairwise(chain(_with_seals(database, found, head), [None])):
        assert line
        proof = line["proof"]
        proof["next"] = following["seq"] if following else None
        if header:
            proof["export"], header = header, {}
        if signer and not following:
            proof["end"] = {"key": signer.key, "signature": ""}
            digest.update(f"{compact_json(line)}\n".encode())
            proof["end"]["signature"] = signer.sign(EXPORT_PREFIX + digest.digest())
        text = f"{compact_json(line)}\n"
        digest.update(text.encode())
        yield text


def csv_lines(database: Database, filters: ExportFilters) -> Iterator[str]:
    with database.transaction() as tx:
        newest = trail.newest_seq(tx)
    yield _csv_row([*FIELDS, "data", "erased"])
    for line in iter_lines(database, AuditEventRow.seq <= newest, *filters.conditions()):
        texts = ("" if line[name] is None else escape_invisible(str(line[name])) for name in FIELDS)
        data = to_json(line["data"])
        data = data if escape_invisible(data) == data else compact_json(line["data"])
        cells = [*(_IN_TEXT.sub(r"\1'", text) for text in texts), _IN_JSON.sub(r"\\u003b", data)]
        yield _csv_row([*cells, compact_json("purge" in line["proof"].get("values", ()))])


def iter_lines(
    database: Database, *conditions: sa.ColumnElement[bool], without_values: bool = False
) -> Iterator[ExportLine]:
    """No transaction is open while the reader reads."""
    after = None
    while True:
        with database.snapshot() as tx:
            rows = trail.read_page(tx, after, *conditions)
            try:
                shown = load_values(tx, cast(list[AuditEventRow], rows))
                pairs = zip(rows, shown, strict=True)
                page = [_line(row, event.data, without_values) for row, event in pairs]
            except (ValidationError, TypeError, AttributeError):
                message = f"An event from {rows[0].seq} on is malformed. Run `hitl audit verify`."
                raise Tampered("altered", None, message) from None
        if not rows:
            return
        yield from page
        after = rows[-1].seq


def _line(row: trail.StoredEvent, shown: dict[str, Any], without_values: bool) -> ExportLine:
    data = {name: shown[name] for name in row.data}
    proof = {"data": _proof(row.salt, row.data, data)}
    if row.content is not None and not without_values:
        values = {name: shown[name] for name in row.content}
        salt = row.values_salt or b""  # If it was taken away, `verify` will name the event.
        proof["values"] = {"names": list(values), **_proof(salt, row.content, values)}
        data |= values
    elif row.values_digest:
        proof["values"] = {"names": [], "digest": row.values_digest.hex()}
        if row.erased:
            proof["values"]["purge"] = row.purge
    return dict(zip(FIELDS, trail.fields_of(row), strict=True), data=data, proof=proof)


def _proof(salt: bytes, content: dict[str, Any], shown: dict[str, Any]) -> dict[str, Any]:
    """Where masking has changed the content, its salt would let the masked part be guessed."""
    if shown == content:
        return {"salt": salt.hex()}
    return {"digest": salted_digest(salt, content)}


def _with_seals(
    database: Database, found: Iterable[ExportLine], head: Seal | None
) -> Iterator[ExportLine]:
    """Each seal goes on the first line that it covers."""
    upcoming: Iterator[Seal] | None = None
    seal = None
    for line in found:
        seq = line["seq"]
        if head and seq <= head.last_seq and (seal is None or seq > seal.last_seq):
            if upcoming is None:
                with database.transaction() as tx:
                    first = seals.number_covering(tx, seq) or 1
                upcoming = seals.iter_seals(database, first, head.number)
            seal = next((each for each in upcoming if each.last_seq >= seq), head)
            line["proof"]["seal"] = seal.model_dump()
        yield line


def _csv_row(cells: list[str]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerow(cells)
    return text.getvalue()
