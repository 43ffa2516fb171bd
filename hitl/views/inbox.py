"""A review as one line of a list.

JOINED: One person's lists of approvals and unknown outcomes, across their tenants.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

import sqlalchemy as sa

from hitl import masks
from hitl.previews import RenderedPreview, render_preview
from hitl.records import decisions, previews, reviews, waiting_messages
from hitl.records.workflows import secrets_of
from hitl.schemas.enums import ApprovalStatus, Finding, RiskTier
from hitl.store.tables import ApprovalRow, CallRow, ResolutionRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import to_json
from hitl.views import search
from hitl.views.access import Condition, ReviewTable, Viewer, asked_by

# Parsing SQL is slow, and a list has many lines. Longer params are depicted on their own page.
_MOST_DEPICTED_CHARS = 1000


@dataclass(frozen=True, kw_only=True)
class InboxEntry:
    """All of it is masked."""

    kind: reviews.ReviewKind
    review_id: str
    call_id: str
    tenant: str
    tool: str
    params: dict[str, Any]
    risk_tier: RiskTier
    escalated: bool
    created_at: datetime
    closed_at: datetime | None
    answered_by: Sequence[str]
    target: str | None = None
    preview_summary: str = ""
    """From the tool's hook."""
    preview_failed: bool = False
    asked_again: bool = False
    has_waiting_messages: bool = False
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

    @property
    def is_unchecked(self) -> bool:
        """Its own page may have warnings that are not counted here."""
        return len(self._text) > _MOST_DEPICTED_CHARS

    @property
    def _depiction(self) -> RenderedPreview:
        return RenderedPreview() if self.is_unchecked else _depicted(self._text)

    @cached_property
    def _text(self) -> str:
        return to_json(self.params)


def entries(tx: Tx, review_ids: Sequence[str]) -> list[InboxEntry]:
    approval_ids = [each for each in review_ids if reviews.is_approval(each)]
    resolution_ids = [each for each in review_ids if not reviews.is_approval(each)]
    found = {
        each.review_id: each
        for each in (*_of_approvals(tx, approval_ids), *_of_resolutions(tx, resolution_ids))
    }
    targets = _targets(tx, {each.call_id for each in found.values()})
    return [replace(found[each], target=targets.get(found[each].call_id)) for each in review_ids]


def _targets(tx: Tx, call_ids: set[str]) -> dict[str, str]:
    named = (
        sa.select(CallRow.call_id, CallRow.target, WorkflowRow.secrets)
        .join(WorkflowRow, WorkflowRow.key == CallRow.workflow_key)
        .where(CallRow.call_id.in_(call_ids), CallRow.target.is_not(None))
    )
    return {row.call_id: masks.scrub(row.target, row.secrets) for row in tx.execute(named)}


def _of_approvals(tx: Tx, ids: list[str]) -> list[InboxEntry]:
    if not ids:
        return []
    rows = tx.all(sa.select(ApprovalRow).where(ApprovalRow.review_id.in_(ids)))
    summaries = _summaries(tx, rows)
    messaged = _with_waiting_messages(tx, rows)
    votes = defaultdict(list)
    for vote in decisions.of_approvals(tx, ids):
        votes[vote.approval_id].append(vote.approver)
    return [
        InboxEntry(
            **_common(row, row),
            closed_at=row.closed_at,
            # Those who approved before a rejection did not reject.
            answered_by=votes[row.review_id][-(row.status is ApprovalStatus.REJECTED) :],
            preview_summary=summaries.get(row.review_id, ""),
            preview_failed=bool(row.preview_error),
            asked_again=bool(row.follows),
            has_waiting_messages=row.review_id in messaged,
            requested_by=row.requested_by,
            status=row.status,
            expires_at=row.expires_at,
        )
        for row in rows
    ]


def _of_resolutions(tx: Tx, ids: list[str]) -> list[InboxEntry]:
    if not ids:
        return []
    rows = tx.all(sa.select(ResolutionRow).where(ResolutionRow.review_id.in_(ids)))
    theirs = sa.select(CallRow).where(CallRow.call_id.in_([row.call_id for row in rows]))
    calls = {call.call_id: call for call in tx.all(theirs)}
    approved = ApprovalRow.review_id.in_([call.approval_id for call in calls.values()])
    summaries = _summaries(tx, tx.all(sa.select(ApprovalRow).where(approved)))
    messaged = _with_waiting_messages(tx, rows)
    return [
        InboxEntry(
            **_common(row, calls[row.call_id]),
            has_waiting_messages=row.review_id in messaged,
            closed_at=row.closed_at or row.takes_effect_at,
            answered_by=[row.resolver] if row.resolver and not row.overtaken_by else [],
            preview_summary=summaries.get(calls[row.call_id].approval_id or "", ""),
            attempt=row.attempt,
            outcome=None if row.overtaken_by else row.outcome,
        )
        for row in rows
    ]


def _with_waiting_messages(tx: Tx, rows: Sequence[reviews.Review]) -> set[str]:
    """Returns the ids of the open reviews among these that the user has written since."""
    keys = {row.review_id: row.workflow_key for row in rows if not row.closed_at}
    queued = sa.select(WorkflowRow).where(
        WorkflowRow.key.in_(keys.values()), WorkflowRow.queued_inputs > 0
    )
    waiting = waiting_messages.of_workflows(tx, tx.all(queued) if keys else [])
    return {review_id for review_id, key in keys.items() if waiting[key]}


def _summaries(tx: Tx, approvals: list[ApprovalRow]) -> dict[str, str]:
    secrets = secrets_of(tx, {each.workflow_key for each in approvals})
    return {
        each.review_id: previews.summary(each, secrets[each.workflow_key])
        for each in approvals
        if each.preview
    }


@lru_cache(maxsize=1024)
def _depicted(params: str) -> RenderedPreview:
    """Every open list asks again, every few seconds."""
    return render_preview(json.loads(params))


def _common(review: reviews.Review, call: ApprovalRow | CallRow) -> dict[str, Any]:
    return {
        "kind": reviews.ReviewKind.of(review.review_id),
        "review_id": review.review_id,
        "call_id": review.call_id,
        "tenant": review.tenant,
        "tool": call.tool,
        "params": masks.mask_params(call.params, call.sensitive),
        "risk_tier": call.risk_tier,
        "escalated": review.escalated,
        "created_at": review.created_at,
    }


PAGE = 25
COUNTED = 1000
"""Beyond this many, counting them would cost more than the page."""
BOTH: tuple[ReviewTable, ...] = (ApprovalRow, ResolutionRow)


@dataclass(frozen=True)
class InboxFilter:
    mine: bool = False
    """Of the open ones, those that wait for their answer. Of the closed, those they answered."""
    tables: tuple[ReviewTable, ...] = BOTH
    status: ApprovalStatus | None = None
    tier: RiskTier | None = None
    search: str = ""
    page: int = 1


@dataclass(frozen=True)
class InboxPage:
    entries: list[InboxEntry]
    has_more: bool
    total: int | None = None
    is_cut: bool = False
    """There are more than `total`."""

    @property
    def pages(self) -> int | None:
        return None if self.is_cut else self.total and -(-self.total // PAGE)


def pending(tx: Tx, viewer: Viewer, wanted: InboxFilter) -> InboxPage:
    """Unknown outcomes first, oldest first, since they never expire. Then by time left."""
    parts, most = [], max(COUNTED, wanted.page * PAGE)
    for table in wanted.tables:
        due = ApprovalRow.expires_at if table is ApprovalRow else table.created_at
        chosen = _matching(table, wanted, due.label("at"), sa.literal(table is ApprovalRow))
        whose = _awaiting(viewer, table, tx.now) if wanted.mine else viewer.sees(table)
        soonest = chosen.where(_is_open(table), whose).order_by(due, table.review_id)
        parts.append(soonest.limit(most + 1))
    found = sa.union_all(*parts).subquery()
    review_id, at, expires = found.c
    counted = sa.select(review_id, sa.func.count().over()).order_by(expires, at, review_id)
    rows = tx.execute(counted.offset(_skipped(wanted)).limit(PAGE)).all()
    total = rows[0][1] if rows else 0
    shown = entries(tx, [row[0] for row in rows])
    return InboxPage(shown, total > wanted.page * PAGE, min(total, most), total > most)


def history(tx: Tx, viewer: Viewer, wanted: InboxFilter) -> InboxPage:
    """The latest first. It has no end, so it is not counted."""
    parts = []
    for table in wanted.tables:
        at = table.closed_at
        if table is ResolutionRow:  # An answer may take effect later.
            at = sa.func.coalesce(at, ResolutionRow.takes_effect_at)  # type: ignore[assignment]
        whose = viewer.answered(table) if wanted.mine else viewer.sees(table)
        chosen = _matching(table, wanted, at.label("at")).where(at.is_not(None), whose)
        newest = chosen.order_by(at.desc(), table.review_id)
        parts.append(newest.limit(_skipped(wanted) + PAGE + 1))
    review_id, closed_at = sa.union_all(*parts).subquery().c
    ordered = sa.select(review_id).order_by(closed_at.desc(), review_id)
    ids = tx.execute(ordered.offset(_skipped(wanted)).limit(PAGE + 1)).scalars().all()
    return InboxPage(entries(tx, ids[:PAGE]), len(ids) > PAGE)


def visible_among(tx: Tx, viewer: Viewer, review_ids: Collection[str]) -> set[str]:
    each = (sa.select(t.review_id).where(t.review_id.in_(review_ids), viewer.sees(t)) for t in BOTH)
    return set(tx.execute(sa.union_all(*each)).scalars()) if review_ids else set()


def _matching(table: ReviewTable, wanted: InboxFilter, *columns: Any) -> sa.Select[Any]:
    chosen = sa.select(table.review_id, *columns).select_from(table)
    call = ApprovalRow if table is ApprovalRow else CallRow
    if call is CallRow:
        chosen = chosen.join(CallRow, CallRow.call_id == table.call_id)
    elif wanted.status:
        chosen = chosen.where(ApprovalRow.status == wanted.status)
    if wanted.tier:
        chosen = chosen.where(call.risk_tier == wanted.tier)
    if not wanted.search.strip():
        return chosen
    if table is ApprovalRow:
        stored = ApprovalRow.review_id, ApprovalRow.search_terms, ApprovalRow.search_prose
        return chosen.where(search.having_words(wanted.search, *stored, lowered=True))
    texts = [
        *(table.review_id, table.call_id, table.workflow_id, table.tenant, CallRow.tool),
        *(CallRow.requested_by, search.request(), search.unmasked_params()),
    ]
    chosen = chosen.join(WorkflowRow, WorkflowRow.key == table.workflow_key)
    return chosen.where(search.having_words(wanted.search, *texts))


def _is_open(table: ReviewTable) -> Condition:
    unanswered = ApprovalRow.preview_by if table is ApprovalRow else ResolutionRow.outcome
    return table.closed_at.is_(None) & unanswered.is_(None)


def _awaiting(viewer: Viewer, table: ReviewTable, now: datetime) -> Condition:
    if table is ResolutionRow:
        return viewer.reviews(table)
    return sa.and_(
        viewer.reviews(table),
        ApprovalRow.expires_at > now,
        ~asked_by(viewer.email),
        ~decisions.voted(viewer.email),
    )


def _skipped(wanted: InboxFilter) -> int:
    return (wanted.page - 1) * PAGE
