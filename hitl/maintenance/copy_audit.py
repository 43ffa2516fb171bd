"""Copies the sealed parts of the audit trail to write-once storage, in order."""

from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.audit import copies, export, seals
from hitl.audit.chain import Seal
from hitl.audit.copies import CopyStorage
from hitl.errors import CopyUnavailable
from hitl.jobs.queue import FRESH
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store.database import Database
from hitl.store.tables import AuditCopyRow, AuditEventRow, AuditSealRow, JobRow
from hitl.store.transaction import Tx
from hitl.text import digest_of

JOB_KIND = "copy_seals"
"""The kind of the job that copies seals to write-once storage. Each location has one job."""

_SEALS_PER_JOB = 50


def last_copied_seal(tx: Tx, place: str) -> int:
    """Returns the number of the last seal that was copied to `place`, or 0."""
    return tx.value(sa.select(AuditCopyRow.number).filter_by(place=place)) or 0


def schedule(tx: Tx, place: str) -> None:
    if _is_out_of_sync(tx, place):
        jobs.ensure(tx, JOB_KIND, digest_of(place))


def copy_seals(database: Database, copy: CopyStorage | None, job: JobRow) -> None:
    if copy is None or digest_of(copy.place) != job.key:  # HITL_AUDIT_COPY has changed.
        with database.transaction() as tx:
            jobs.finish(tx, job)
        return
    try:
        copy.require_write_once()
        done = _resume_from(database, copy)
        # The last copied seal is compared again, to notice a trail that has been rewritten.
        for seal in seals.iter_seals(database, done, done + _SEALS_PER_JOB):
            _copy_seal(database, copy, seal)
            done = seal.number
    except CopyUnavailable as error:
        raise jobs.RetryLater(str(error)) from None
    with database.transaction() as tx:
        progress = insert(AuditCopyRow).values(place=copy.place, number=done)
        tx.execute(progress.on_conflict_do_update(index_elements=["place"], set_={"number": done}))
        if _is_out_of_sync(tx, copy.place):
            jobs.release(tx, job, timedelta(0), **FRESH)
        else:
            jobs.finish(tx, job)


def _newest_seal(tx: Tx) -> int:
    return tx.value(sa.select(sa.func.max(AuditSealRow.number))) or 0


def _is_out_of_sync(tx: Tx, place: str) -> bool:
    return _newest_seal(tx) != last_copied_seal(tx, place)


def _resume_from(database: Database, copy: CopyStorage) -> int:
    """Returns the number of the last seal that was copied to write-once storage.

    If the number in the database cannot be right, it sends an alert and goes by the storage.
    """
    with database.transaction() as tx:
        claimed, newest = last_copied_seal(tx, copy.place), _newest_seal(tx)
    if claimed == 0 or (0 < claimed <= newest and any(copies.list_seals(copy, claimed))):
        return claimed
    unbroken = 0
    for seal in copies.list_seals(copy):
        if seal.number == unbroken + 1:
            unbroken = seal.number
    with database.transaction() as tx:
        detail = (
            f"The database says that the trail was copied up to seal {claimed}, but it has "
            f"{newest} seals, and {copy.place} has the first {unbroken}. One of them was changed "
            "or restored. Copying goes on from what the copy has. Run `hitl audit verify`."
        )
        raise_alert(tx, DEFAULT_TENANT, "The audit trail's copy is not as recorded", detail)
    return min(unbroken, newest)


def _copy_seal(database: Database, copy: CopyStorage, seal: Seal) -> None:
    copied = {file.hash for file in copies.list_seals(copy, seal.number)}
    if copied - {seal.hash}:
        with database.transaction() as tx:
            detail = (
                f"Seal {seal.number} differs from the one in {copy.place}. The trail was "
                "rewritten, or the database was restored. Run `hitl audit verify`."
            )
            raise_alert(tx, DEFAULT_TENANT, "The audit trail differs from its copy", detail)
    if seal.hash not in copied:
        # Values are left out, since a purge could not erase them from write-once storage.
        covered = AuditEventRow.seq.between(seal.first_seq, seal.last_seq)
        lines = [seal.model_dump(), *export.iter_lines(database, covered, without_values=True)]
        content = "".join(f"{export.compact_json(line)}\n" for line in lines)
        copy.write(copies.file_name(seal), content.encode())
