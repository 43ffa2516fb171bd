"""A review as one line of a list."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

import sqlalchemy as sa

from hitl import masks
from hitl.approvals import decisions, previews, reviews
from hitl.previews import Depiction, depict
from hitl.schemas.enums import ApprovalStatus, Finding, RiskTier
from hitl.store.database import Tx
from hitl.store.tables import ApprovalRow, CallRow, ResolutionRow
from hitl.text import to_json
from hitl.workflows.records import secrets_of

# Parsing SQL is slow, and a list has many lines. Longer params are depicted on their own page.
_MOST_DEPICTED_CHARS = 1000


@dataclass(frozen=True, kw_only=True)
class Entry:
    """All of it is masked."""

    review_id: str
    tenant: str
    tool: str
    params: dict[str, Any]
    risk_tier: RiskTier
    escalated: bool
    created_at: datetime
    closed_at: datetime | None
    answered_by: Sequence[str]
    preview_summary: str = ""
    """From the tool's hook."""
    requested_by: str | None = None
    status: ApprovalStatus | None = None
    expires_at: datetime | None = None
    attempt: int | None = None
    """Set for an unknown outcome."""
    outcome: Finding | None = None

    @property
    def summary(self) -> str:
        return self.preview_summary or self._depiction.summary

    @property
    def warnings(self) -> int:
        return len(self._depiction.warnings)

    @cached_property
    def _depiction(self) -> Depiction:
        text = to_json(self.params)
        return _depicted(text) if len(text) <= _MOST_DEPICTED_CHARS else Depiction()


def entries(tx: Tx, review_ids: Sequence[str]) -> list[Entry]:
    approval_ids = [each for each in review_ids if reviews.is_approval(each)]
    resolution_ids = [each for each in review_ids if not reviews.is_approval(each)]
    found = {
        each.review_id: each
        for each in (*_of_approvals(tx, approval_ids), *_of_resolutions(tx, resolution_ids))
    }
    return [found[each] for each in review_ids]


def _of_approvals(tx: Tx, ids: list[str]) -> list[Entry]:
    if not ids:
        return []
    rows = tx.all(sa.select(ApprovalRow).where(ApprovalRow.review_id.in_(ids)))
    secrets = secrets_of(tx, {row.workflow_key for row in rows})
    votes = defaultdict(list)
    for vote in decisions.on(tx, ids):
        votes[vote.approval_id].append(vote.approver)
    return [
        Entry(
            **_common(row, row),
            closed_at=row.closed_at,
            # Those who approved before a rejection did not reject.
            answered_by=votes[row.review_id][-(row.status is ApprovalStatus.REJECTED) :],
            preview_summary=previews.masked(row.preview["summary"], row, secrets[row.workflow_key])
            if row.preview
            else "",
            requested_by=row.requested_by,
            status=row.status,
            expires_at=row.expires_at,
        )
        for row in rows
    ]


def _of_resolutions(tx: Tx, ids: list[str]) -> list[Entry]:
    if not ids:
        return []
    rows = tx.all(sa.select(ResolutionRow).where(ResolutionRow.review_id.in_(ids)))
    theirs = sa.select(CallRow).where(CallRow.call_id.in_([row.call_id for row in rows]))
    calls = {call.call_id: call for call in tx.all(theirs)}
    return [
        Entry(
            **_common(row, calls[row.call_id]),
            closed_at=row.closed_at or row.takes_effect_at,
            answered_by=[row.resolver] if row.resolver and not row.overtaken_by else [],
            attempt=row.attempt,
            outcome=None if row.overtaken_by else row.outcome,
        )
        for row in rows
    ]


@lru_cache(maxsize=1024)
def _depicted(params: str) -> Depiction:
    """Every open list asks again, every few seconds."""
    return depict(json.loads(params))


def _common(review: reviews.Review, call: ApprovalRow | CallRow) -> dict[str, Any]:
    return {
        "review_id": review.review_id,
        "tenant": review.tenant,
        "tool": call.tool,
        "params": masks.hide(call.params, call.sensitive),
        "risk_tier": call.risk_tier,
        "escalated": review.escalated,
        "created_at": review.created_at,
    }
