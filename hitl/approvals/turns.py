"""A turn stops whole, so an approval holds back, and then releases, more than its own call."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from hitl import masks
from hitl.schemas.enums import NOT_STARTED, RiskTier
from hitl.schemas.resources import Sibling
from hitl.store.tables import CallRow
from hitl.store.tx import Tx


def siblings(tx: Tx, calls: Collection[CallRow]) -> dict[str, list[Sibling]]:
    """By call id: the other calls above LOW in its turn that have yet to start, in order."""
    if not calls:
        return {}
    turn_of = {call.call_id: (call.workflow_key, call.checkpoint_id) for call in calls}
    turns = defaultdict(list)
    for each in tx.all(
        sa.select(CallRow)
        .where(sa.tuple_(CallRow.workflow_key, CallRow.checkpoint_id).in_(set(turn_of.values())))
        .where(CallRow.status.in_(NOT_STARTED), CallRow.risk_tier != RiskTier.LOW)
        .order_by(CallRow.position)
    ):
        turns[each.workflow_key, each.checkpoint_id].append(_sibling(each))
    return {
        call_id: [each for each in turns[turn] if each.call_id != call_id]
        for call_id, turn in turn_of.items()
    }


def _sibling(call: CallRow) -> Sibling:
    masked = {"params": masks.hide(call.params, call.sensitive)}
    return Sibling.model_validate(call).model_copy(update=masked)
