"""Writes and reads audit events.

JOINED: Reads events as they are stored, a page to a transaction.
"""

import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from hitl import masks
from hitl.audit import erasure
from hitl.audit.chain import FIELDS, event_hash, salted_digest, timestamp
from hitl.audit.events import Event
from hitl.schemas.enums import Via
from hitl.schemas.resources import AuditEvent
from hitl.store.database import Database
from hitl.store.tables import AuditEventRow, AuditValuesRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import json_safe
from hitl.tracing import new_trace_id

# Params must be shown whole, so these come masked. Any other erasable detail may echo a secret.
_ALREADY_MASKED = {"params", "changes", "preview"}


@dataclass(frozen=True)
class SignIn:
    """How a person signed in to the inbox."""

    at: datetime
    """When they last proved who they are."""
    by_provider: bool = False
    """Through OIDC, not by a link."""
    multi_factor: bool = False


@dataclass(frozen=True)
class Actor:
    name: str
    """A person's address, or else a token's id."""
    via: Via
    account: str | None = None
    """The token or Slack user by which a person was authenticated."""
    sign_in: SignIn | None = None


SYSTEM = Actor("hitl", Via.SYSTEM)


def record(
    tx: Tx,
    event: Event,
    actor: Actor,
    about: WorkflowRow | str,
    *,
    call_id: str | None = None,
    approval_id: str | None = None,
    **details: Any,
) -> None:
    """`about` is a workflow, or else a tenant."""
    workflow = None if isinstance(about, str) else about
    data = {name: json_safe(value) for name, value in details.items() if value is not None}
    if actor.account:
        data["account"] = actor.account
    if actor.sign_in:
        data["sign_in"] = asdict(actor.sign_in) | {"at": actor.sign_in.at.isoformat()}
    if workflow:
        # Reads mask all text where they must. Doing so here would lose reviewers' reasons for good.
        data = _scrubbed(data, [each for each in workflow.secrets if each != masks.ALL_TEXT])
    values = {
        name: data.pop(name) for name in erasure.erasable_keys(data, of_workflow=bool(workflow))
    }
    if workflow and workflow.purged_at:  # Nothing would come to erase them.
        values = {}
    tx.append(
        AuditEventRow,
        event=event,
        actor=actor.name,
        via=actor.via,
        tenant=about if isinstance(about, str) else about.tenant,
        workflow_id=workflow and workflow.workflow_id,
        call_id=call_id,
        approval_id=approval_id,
        model=workflow and workflow.model,
        trace_id=workflow.trace_id if workflow else new_trace_id(),
        data=data,
        values_digest=_store_values(tx, values) if values else None,
    )


def load_values(tx: Tx, events: list[AuditEventRow]) -> list[AuditEvent]:
    digests = [event.values_digest for event in events if event.values_digest]
    contents = sa.select(AuditValuesRow.digest, AuditValuesRow.content)
    stored = tx.execute(contents.where(AuditValuesRow.digest.in_(digests)))
    values: dict[bytes | None, dict[str, Any]] = {row.digest: row.content for row in stored}
    # A value may have been in an earlier event before any call showed it to be sensitive.
    name = sa.tuple_(WorkflowRow.tenant, WorkflowRow.workflow_id)
    named = {(event.tenant, event.workflow_id) for event in events}
    theirs = sa.select(*name.clauses, WorkflowRow.secrets, WorkflowRow.purged_at)
    owners = {
        (each.tenant, each.workflow_id): each for each in tx.execute(theirs.where(name.in_(named)))
    }

    def whole(event: AuditEventRow) -> AuditEvent:
        kept, owner = event.data, owners.get((event.tenant, event.workflow_id))
        if owner and owner.purged_at:
            kept = erasure.redact_purged(event.event, kept)
        elif owner:
            kept = erasure.redact_sums(event.event, kept)
        masked = _scrubbed(
            kept | values.get(event.values_digest, {}), owner.secrets if owner else []
        )
        erased = bool(event.values_digest) and event.values_digest not in values
        return AuditEvent.model_validate(event).model_copy(
            update={"data": masked, "erased": erased}
        )

    return list(map(whole, events))


def _scrubbed(data: dict[str, Any], hidden: list[str]) -> dict[str, Any]:
    prose = set(erasure.erasable_keys(data, of_workflow=True)) - _ALREADY_MASKED
    return data | {name: masks.scrub(data[name], hidden) for name in prose}


def _store_values(tx: Tx, values: dict[str, Any]) -> bytes:
    salt = secrets.token_bytes(16)
    digest = hashlib.sha256(salt + json.dumps(values, sort_keys=True).encode()).digest()
    tx.append(AuditValuesRow, digest=digest, salt=salt, content=values)
    return digest


PAGE_SIZE = 500

StoredEvent = sa.Row[*tuple[Any, ...]]
"""`FIELDS`, `data`, `salt` and `values_digest`.

From `page`, also `values_salt`, `content`, whether their row is `erased`, and if so the seq of
the `purge`.
"""

_COLUMNS: dict[str, Any] = {name: getattr(AuditEventRow, name) for name in (*FIELDS, "data")} | {
    "via": sa.type_coerce(AuditEventRow.via, sa.Text).label("via"),  # Whatever it was changed to.
    "salt": sa.func.uuid_send(AuditEventRow.salt, type_=sa.LargeBinary).label("salt"),
    "values_digest": AuditEventRow.values_digest,
}
SELECT_EVENTS = sa.select(*_COLUMNS.values()).order_by(AuditEventRow.seq)
_later = aliased(AuditEventRow)
_PURGE = (
    sa.select(_later.seq)
    .filter_by(tenant=AuditEventRow.tenant, workflow_id=AuditEventRow.workflow_id)
    .where(_later.event == Event.WORKFLOW_PURGED)
    .order_by(_later.seq.desc())  # It is among the workflow's last.
    .limit(1)
    .scalar_subquery()
)
_IS_ERASED = AuditEventRow.values_digest.is_not(None) & AuditValuesRow.digest.is_(None)
# With ties, or a second event with the same seq could hide at the end of a page.
_PAGE = (
    SELECT_EVENTS.add_columns(AuditValuesRow.salt.label("values_salt"), AuditValuesRow.content)
    .add_columns(_IS_ERASED.label("erased"), sa.case((_IS_ERASED, _PURGE)).label("purge"))
    .outerjoin(AuditValuesRow, AuditValuesRow.digest == AuditEventRow.values_digest)
    .fetch(PAGE_SIZE, with_ties=True)
)


def read_page(
    tx: Tx, after: int | None, *conditions: sa.ColumnElement[bool]
) -> Sequence[StoredEvent]:
    later = [] if after is None else [AuditEventRow.seq > after]
    return tx.execute(_PAGE.where(*later, *conditions)).all()


def iter_events(database: Database, *conditions: sa.ColumnElement[bool]) -> Iterator[StoredEvent]:
    after = None
    while True:
        with database.transaction() as tx:
            rows = read_page(tx, after, *conditions)
        if not rows:
            return
        yield from rows
        after = rows[-1].seq


def newest_seq(tx: Tx) -> int:
    return tx.value(sa.select(sa.func.max(AuditEventRow.seq))) or 0


def fields_of(row: StoredEvent) -> tuple[Any, ...]:
    return row[0], timestamp(row[1]), *row[2 : len(FIELDS)]


def hash_of(row: StoredEvent) -> str:
    values_digest = row.values_digest and row.values_digest.hex()
    return event_hash(fields_of(row), salted_digest(row.salt, row.data), values_digest)
