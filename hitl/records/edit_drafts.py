"""Stores the edits that reviewers have previewed but not yet made."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from hitl import jobs
from hitl.store.ids import new_id
from hitl.store.tables import NOW, EditDraftRow
from hitl.store.transaction import Tx

LIFETIME = timedelta(minutes=30)


def create(tx: Tx, approval_id: str, editor: str, **values: Any) -> EditDraftRow:
    """Stores a draft in place of the editor's earlier one. The workflow must be locked."""
    _delete(tx, (EditDraftRow.approval_id == approval_id) & (EditDraftRow.editor == editor))
    new = sa.insert(EditDraftRow).values(
        draft_id=new_id("draft"),
        approval_id=approval_id,
        editor=editor,
        expires_at=tx.now + LIFETIME,
        **values,
    )
    return tx.one(new.returning(EditDraftRow))


def find(tx: Tx, **columns: Any) -> EditDraftRow | None:
    """Returns the draft with these column values, unless it has expired."""
    matching = sa.select(EditDraftRow).filter_by(**columns)
    return tx.first(matching.where(EditDraftRow.expires_at > NOW))


def change(tx: Tx, draft_id: str, **values: Any) -> None:
    tx.execute(sa.update(EditDraftRow).filter_by(draft_id=draft_id).values(**values))


def delete_expired(tx: Tx) -> None:
    _delete(tx, EditDraftRow.expires_at <= NOW)


def delete_of(tx: Tx, approval_ids: Collection[str]) -> None:
    _delete(tx, EditDraftRow.approval_id.in_(approval_ids))


def _delete(tx: Tx, which: sa.ColumnElement[bool]) -> None:
    # Jobs go first, because a worker also locks its job before its draft.
    jobs.drop_all(tx, sa.select(EditDraftRow.draft_id).where(which), jobs.Kind.PREVIEW_EDIT)
    tx.execute(sa.delete(EditDraftRow).where(which))
