"""Reviewers' votes."""

from collections.abc import Collection
from datetime import datetime
from typing import cast

import sqlalchemy as sa

from hitl.audit import Actor
from hitl.schemas.enums import ApprovalStatus, Vote
from hitl.store.compiled import row_type
from hitl.store.tables import ApprovalRow, DecisionRow, WorkflowRow
from hitl.store.tx import Tx

_ADD = sa.insert(DecisionRow)
_ON = (
    sa.select(DecisionRow)
    .where(DecisionRow.approval_id == sa.any_(sa.bindparam("ids", type_=sa.ARRAY(sa.Text))))
    .order_by(DecisionRow.decided_at)
)
_REJECTED = (
    sa.select(ApprovalRow)
    .filter_by(workflow_key=sa.bindparam("key"), status=ApprovalStatus.REJECTED)
    .order_by(ApprovalRow.seq.desc())
)


def add(
    tx: Tx,
    approval: ApprovalRow,
    voter: Actor,
    vote: Vote,
    reason: str | None,
    at: datetime,
    *,
    do_not_retry: bool = False,
) -> DecisionRow:
    values = {
        "approval_id": approval.review_id,
        "approver": voter.name,
        "decision": vote,
        "via": voter.via,
        "reason": reason or None,
        "do_not_retry": do_not_retry,
        "decided_at": at,
    }
    tx.tell(_ADD, **values)
    return cast(DecisionRow, row_type(tuple(values))(**values))


def on(tx: Tx, approval_ids: Collection[str]) -> list[DecisionRow]:
    """Oldest first."""
    return tx.all(_ON, ids=list(approval_ids))


def rejected_in(tx: Tx, workflow: WorkflowRow) -> list[ApprovalRow]:
    """Newest first."""
    return tx.all(_REJECTED, key=workflow.key) if workflow.has_rejections else []


def rejection_of(tx: Tx, approval: ApprovalRow) -> DecisionRow:
    return next(each for each in on(tx, [approval.review_id]) if each.decision is Vote.REJECTED)


def editor_of(tx: Tx, superseded: ApprovalRow) -> str | None:
    """An edit is the first vote on the approval that it makes."""
    return tx.value(
        sa.select(DecisionRow.approver)
        .join(ApprovalRow, ApprovalRow.review_id == DecisionRow.approval_id)
        .where(
            ApprovalRow.workflow_key == superseded.workflow_key,
            ApprovalRow.follows == superseded.review_id,
            DecisionRow.decision == Vote.EDITED,
        )
    )
