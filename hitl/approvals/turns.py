"""A turn stops whole, so an approval holds back, and then releases, more than its own call."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from hitl.schemas.enums import CallStatus, RiskTier
from hitl.schemas.resources import Sibling
from hitl.store.database import Tx
from hitl.store.tables import CallRow

_NOT_STARTED = CallRow.status.in_([CallStatus.WAITING, CallStatus.READY])


def siblings(tx: Tx, calls: Collection[CallRow]) -> dict[str, list[Sibling]]:
    """By call id: the other calls above LOW in its turn that have yet to start, in order."""
    if not calls:
        return {}
    turn_of = {call.call_id: (call.workflow_key, call.checkpoint_id) for call in calls}
    turns = defaultdict(list)
    for each in tx.all(
        sa.select(CallRow)
        .where(sa.tuple_(CallRow.workflow_key, CallRow.checkpoint_id).in_(set(turn_of.values())))
        .where(_NOT_STARTED, CallRow.risk_tier != RiskTier.LOW)
        .order_by(CallRow.position)
    ):
        turns[each.workflow_key, each.checkpoint_id].append(Sibling.model_validate(each))
    return {
        call_id: [each for each in turns[turn] if each.call_id != call_id]
        for call_id, turn in turn_of.items()
    }


def other_approvals(tx: Tx, call: CallRow) -> list[str]:
    """The latest of each other call in its turn that has yet to start."""
    ids = sa.select(CallRow.approval_id).where(_beside(call), _NOT_STARTED)
    return list(filter(None, tx.execute(ids.order_by(CallRow.position)).scalars()))


def others(tx: Tx, call: CallRow) -> list[CallRow]:
    return tx.all(sa.select(CallRow).where(_beside(call)).order_by(CallRow.position))


def _beside(call: CallRow) -> sa.ColumnElement[bool]:
    return sa.and_(
        CallRow.workflow_key == call.workflow_key,
        CallRow.checkpoint_id == call.checkpoint_id,
        CallRow.call_id != call.call_id,
    )
