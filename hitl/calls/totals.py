"""The sums behind `total` rules."""

from collections.abc import Iterable
from decimal import Decimal

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl.policy import Policy, Proposal, Total
from hitl.schemas.enums import CallStatus
from hitl.store.database import Tx
from hitl.store.tables import CallRow, ShareRow, WorkflowRow
from hitl.text import digest_of


def lock(tx: Tx, policy: Policy, proposals: Iterable[Proposal]) -> None:
    """Takes every sum that a turn touches at once and in order, so that no two turns deadlock."""
    names = {
        digest_of([proposal.tenant, total.fingerprint, share.key])
        for proposal in proposals
        for total in policy.totals(proposal.tool)
        if (share := total.share(proposal))
    }
    for name in sorted(names):
        tx.execute(sa.select(sa.func.pg_advisory_xact_lock(int(name[:15], 16))))


def so_far(
    tx: Tx, policy: Policy, proposal: Proposal, *among: sa.ColumnElement[bool]
) -> dict[str, Decimal]:
    """By rule, what other calls have added to the sums that this one adds to."""
    sums = {}
    for total in policy.totals(proposal.tool):
        if share := total.share(proposal):
            counted = [
                CallRow.tenant == proposal.tenant,
                CallRow.created_at > tx.now - total.within,
                CallRow.status.not_in([CallStatus.SKIPPED, CallStatus.FAILED]),
            ]
            _measure_new_calls(tx, total, counted)
            added = sa.select(sa.func.sum(ShareRow.amount)).join(CallRow, _shares_of(total))
            sums[total.rule] = tx.value(
                added.where(*counted, *among, ShareRow.key == share.key)
            ) or Decimal(0)
    return sums


def _shares_of(total: Total) -> sa.ColumnElement[bool]:
    return sa.and_(
        ShareRow.call_id == CallRow.call_id,
        ShareRow.edits == CallRow.edits,
        ShareRow.fingerprint == total.fingerprint,
    )


def _measure_new_calls(tx: Tx, total: Total, counted: list[sa.ColumnElement[bool]]) -> None:
    """Done on reading, so that a new rule also counts the calls made before it."""
    unmeasured = tx.execute(
        sa.select(
            CallRow.call_id,
            CallRow.edits,
            CallRow.tool,
            CallRow.params,
            CallRow.risk_tier,
            WorkflowRow.agent,
            CallRow.tenant,
            WorkflowRow.requested_by,
            WorkflowRow.labels,
        )
        .join(WorkflowRow, WorkflowRow.key == CallRow.workflow_key)
        .where(*counted, ~sa.exists().where(_shares_of(total)))
        .order_by(CallRow.seq)
    )
    shares = []
    for call_id, edits, tool, params, tier, agent, tenant, requester, labels in unmeasured:
        share = total.share(Proposal(tool, params, tier, agent, tenant, requester, labels))
        shares.append(
            {
                "call_id": call_id,
                "edits": edits,
                "fingerprint": total.fingerprint,
                "key": share and share.key,
                "amount": share.amount if share else 0,
            }
        )
    if shares:
        tx.execute(insert(ShareRow).on_conflict_do_nothing(), shares)
