"""A purge first closes a workflow for good, on the record, and then erases it in small steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa

from hitl import audit
from hitl.engine.purge.erasing import erase
from hitl.engine.purge.obstacles import obstacles
from hitl.errors import ConfigError, NotFound
from hitl.policy import Policies
from hitl.store.database import Database
from hitl.store.tables import AuditEventRow, WorkflowRow
from hitl.store.tables.workflows import PURGEABLE
from hitl.store.tx import Tx
from hitl.workflows import records as workflows

BATCH = 100

_RIGHTS = sa.text("""
    SELECT current_user, has_table_privilege('hitl.messages', 'DELETE')
        AND has_table_privilege('hitl.audit_values', 'DELETE')
""")
_LAST_ACTIVE = sa.func.coalesce(
    sa.select(AuditEventRow.at)
    .filter_by(tenant=WorkflowRow.tenant, workflow_id=WorkflowRow.workflow_id)
    .order_by(AuditEventRow.seq.desc())
    .limit(1)
    .scalar_subquery(),
    WorkflowRow.created_at,
)


@dataclass(frozen=True)
class Fate:
    tenant: str
    workflow_id: str
    kept_because: str | None
    forks: list[str]
    """Those that are not purged, and so still have a copy of its messages."""


@dataclass(frozen=True)
class Purge:
    database: Database
    policies: Policies
    actor: audit.Actor
    dry_run: bool = False

    def require_rights(self) -> None:
        """Without them it would close workflows, and then fail to erase them."""
        with self.database.transaction() as tx:
            role, may_erase = tx.execute(_RIGHTS).one()
        if not (may_erase or self.dry_run):
            raise ConfigError(
                f"The database role {role} may not erase transcripts and audit values. "
                "Set DATABASE_URL to that of a role that may. Nothing was purged."
            )

    def named(self, tenant: str, workflow_ids: Sequence[str]) -> Iterator[Fate]:
        """If one of them does not exist, none is purged."""
        keys = sorted({self._key_of(tenant, each) for each in workflow_ids})
        for start in range(0, len(keys), BATCH):
            yield from self._purge(keys[start : start + BATCH])

    def older_than(self, age: timedelta, tenant: str | None = None) -> Iterator[Fate]:
        """Those whose last event is that old, and those whose purge was cut short."""
        with self.database.transaction() as tx:
            cutoff = tx.now - age
        is_old = WorkflowRow.erasing | (cutoff >= _LAST_ACTIVE)
        candidates = sa.select(WorkflowRow.key).where(PURGEABLE).order_by(WorkflowRow.key)
        candidates = candidates.where(WorkflowRow.erasing | (WorkflowRow.created_at <= cutoff))
        if tenant:
            candidates = candidates.where(WorkflowRow.tenant == tenant)
        after = 0
        while True:
            with self.database.transaction() as tx:
                page = tx.execute(candidates.where(WorkflowRow.key > after).limit(BATCH))
                keys = page.scalars().all()
            if not keys:
                return
            yield from self._purge(keys, is_old)
            after = keys[-1]

    def _key_of(self, tenant: str, workflow_id: str) -> int:
        with self.database.transaction() as tx:
            if found := workflows.find(tx, workflows.named(tenant, workflow_id)):
                return found.key
        raise NotFound(f"Tenant {tenant!r} has no workflow {workflow_id}. Nothing was purged.")

    def _purge(self, keys: Sequence[int], *conditions: sa.ColumnElement[bool]) -> list[Fate]:
        these = sa.select(WorkflowRow).where(WorkflowRow.key.in_(keys)).order_by(WorkflowRow.key)
        with self.database.transaction() as tx:
            if not self.dry_run:
                # Apart from the read, which must see all that the lock's last holder wrote.
                tx.execute(these.with_only_columns(WorkflowRow.key).with_for_update(key_share=True))
            rows = tx.all(these.where(*conditions))
            whole = [each for each in rows if not each.purged_at]
            kept = obstacles(tx, self.policies, whole)
            if not self.dry_run:
                self._close(tx, [each for each in whole if each.key not in kept])
            going = [each for each in rows if each.key not in kept]
            forks = _forks_of(tx, going)
        if not self.dry_run:
            erase(self.database, [each for each in going if each.erasing or not each.purged_at])
        return [
            Fate(row.tenant, row.workflow_id, kept.get(row.key), forks[row.tenant, row.workflow_id])
            for row in rows
        ]

    def _close(self, tx: Tx, rows: list[WorkflowRow]) -> None:
        these = sa.update(WorkflowRow).where(WorkflowRow.key.in_([each.key for each in rows]))
        tx.execute(these.values(purged_at=tx.now, erasing=True))
        for each in rows:
            audit.record(tx, audit.Event.WORKFLOW_PURGED, self.actor, each)


def _forks_of(tx: Tx, parents: list[WorkflowRow]) -> dict[tuple[str, str | None], list[str]]:
    parent = sa.tuple_(WorkflowRow.tenant, WorkflowRow.parent_id)
    found = defaultdict(list)
    for tenant, parent_id, fork_id in tx.execute(
        sa.select(WorkflowRow.tenant, WorkflowRow.parent_id, WorkflowRow.workflow_id)
        .where(parent.in_([(each.tenant, each.workflow_id) for each in parents]))
        .where(WorkflowRow.parent_id.is_not(None), WorkflowRow.purged_at.is_(None))
        .order_by(WorkflowRow.key)
    ):
        found[tenant, parent_id].append(fork_id)
    return found
