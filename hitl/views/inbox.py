"""Lists the open and the closed reviews that one person may see, across that person's tenants."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

import sqlalchemy as sa

from hitl.previews import RenderedPreview, render_preview
from hitl.records import waiting_messages
from hitl.records.reviews import Review, ReviewKind
from hitl.schemas.enums import ApprovalStatus, Finding, RiskTier
from hitl.schemas.masking import Params, Premasked, Verbatim
from hitl.store.tables import CallRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import to_json
from hitl.views.access import Viewer
from hitl.views.masking import Masker, View
from hitl.views.review_kinds import KINDS
from hitl.views.review_kinds.base import KindParts

PAGE = 25
COUNTED = 1000
"""Open reviews are counted up to this number. Counting more would take longer than the page."""

# Parsing SQL is slow, so longer params are previewed only on the review's own page.
_MAX_PREVIEWED_CHARS = 1000


@dataclass(frozen=True, kw_only=True)
class InboxEntry(View):
    """A review as one line of a list."""

    kind: ReviewKind
    review_id: Verbatim[str]
    call_id: Verbatim[str]
    tenant: Verbatim[str]
    tool: Verbatim[str]
    params: Params
    risk_tier: RiskTier
    escalated: bool
    created_at: datetime
    closed_at: datetime | None
    answered_by: Verbatim[Sequence[str]]
    target: str | None
    preview_summary: Premasked[str]
    """The summary from the tool's preview hook."""
    has_waiting_messages: bool
    preview_failed: bool = False
    asked_again: bool = False
    requested_by: Verbatim[str | None] = None
    status: ApprovalStatus | None = None
    expires_at: datetime | None = None
    attempt: int | None = None
    outcome: Finding | None = None

    @property
    def summary(self) -> str:
        return self.preview_summary or self._preview.summary

    @property
    def warnings(self) -> int:
        return len(self._preview.warnings)

    @property
    def is_unchecked(self) -> bool:
        """Whether the params are too long to preview here, so that `warnings` may be too low."""
        return len(self._params_json) > _MAX_PREVIEWED_CHARS

    @property
    def _preview(self) -> RenderedPreview:
        return RenderedPreview() if self.is_unchecked else _render_cached(self._params_json)

    @cached_property
    def _params_json(self) -> str:
        return to_json(self.params)


@dataclass(frozen=True)
class InboxFilter:
    mine: bool = False
    """Keeps only the open reviews that await the viewer, or the closed ones that they answered."""
    kinds: tuple[ReviewKind, ...] = tuple(ReviewKind)
    status: ApprovalStatus | None = None
    tier: RiskTier | None = None
    search: str = ""
    caller: str = ""
    page: int = 1


@dataclass(frozen=True)
class InboxPage:
    entries: list[InboxEntry]
    has_more: bool
    total: int | None = None
    is_cut: bool = False
    """Whether counting stopped at `total`, so that there are more."""

    @property
    def pages(self) -> int | None:
        return None if self.is_cut else self.total and -(-self.total // PAGE)


def pending(tx: Tx, viewer: Viewer, filters: InboxFilter) -> InboxPage:
    """Returns a page of open reviews: the oldest unknown outcomes, then approvals by expiry."""
    limit = max(COUNTED, filters.page * PAGE)
    queries = [_select_open(tx, viewer, filters, kind).limit(limit + 1) for kind in filters.kinds]
    review_id, due_at, rank = sa.union_all(*queries).subquery().c
    counted = sa.select(review_id, sa.func.count().over()).order_by(rank, due_at, review_id)
    rows = tx.execute(counted.offset((filters.page - 1) * PAGE).limit(PAGE)).all()
    total = rows[0][1] if rows else 0
    entries = _build_entries(tx, [row[0] for row in rows])
    return InboxPage(entries, total > filters.page * PAGE, min(total, limit), total > limit)


def next_awaiting(tx: Tx, viewer: Viewer, filters: InboxFilter, after_id: str) -> str | None:
    """Returns the id of the matching review that awaits the viewer next, in the list's order.

    After the last review it starts again at the top, with those that the viewer passed over.
    """
    mine, kind = replace(filters, mine=True), ReviewKind.of(after_id)
    due_at = tx.value(sa.select(KINDS[kind].DUE_AT).where(kind.table.review_id == after_id))
    queries = (_select_open(tx, viewer, mine, each) for each in filters.kinds)
    review_id, at, rank = sa.union_all(*(query.limit(COUNTED) for query in queries)).subquery().c
    is_earlier = sa.tuple_(rank, at, review_id) < (KINDS[kind].RANK, due_at or tx.now, after_id)
    others = sa.select(review_id).where(review_id != after_id)
    return tx.value(others.order_by(is_earlier, rank, at, review_id).limit(1))


def history(tx: Tx, viewer: Viewer, filters: InboxFilter) -> InboxPage:
    """Returns a page of closed reviews, latest first. There are too many of them to count."""
    queries, offset = [], (filters.page - 1) * PAGE
    for kind in filters.kinds:
        at = KINDS[kind].CLOSED_AT
        shown = viewer.answered(kind) if filters.mine else viewer.sees(kind)
        query = _select(kind, filters, at.label("at")).where(at.is_not(None), shown)
        queries.append(query.order_by(at.desc(), kind.table.review_id).limit(offset + PAGE + 1))
    review_id, closed_at = sa.union_all(*queries).subquery().c
    ordered = sa.select(review_id).order_by(closed_at.desc(), review_id)
    ids = tx.execute(ordered.offset(offset).limit(PAGE + 1)).scalars().all()
    return InboxPage(_build_entries(tx, ids[:PAGE]), len(ids) > PAGE)


def visible_among(tx: Tx, viewer: Viewer, review_ids: Collection[str]) -> set[str]:
    """Returns those of the ids whose reviews the viewer may see."""
    queries = (
        sa.select(kind.table.review_id).where(
            kind.table.review_id.in_(review_ids), viewer.sees(kind)
        )
        for kind in ReviewKind
    )
    return set(tx.execute(sa.union_all(*queries)).scalars()) if review_ids else set()


def _select_open(tx: Tx, viewer: Viewer, filters: InboxFilter, kind: ReviewKind) -> sa.Select[Any]:
    """Returns a query for the id, due time and rank of the matching open reviews, soonest first."""
    views = KINDS[kind]
    query = _select(kind, filters, views.DUE_AT.label("at"), sa.literal(views.RANK))
    if filters.mine:
        query = query.where(viewer.reviews(kind), views.awaits(viewer.email, tx.now))
    else:
        query = query.where(viewer.sees(kind))
    return query.where(views.IS_OPEN).order_by(views.DUE_AT, kind.table.review_id)


def _select(kind: ReviewKind, filters: InboxFilter, *columns: Any) -> sa.Select[Any]:
    query = sa.select(kind.table.review_id, *columns).select_from(kind.table)
    if filters.caller:
        started = sa.select(WorkflowRow.key).where(WorkflowRow.caller == filters.caller)
        query = query.where(kind.table.workflow_key.in_(started.correlate(None)))
    return KINDS[kind].narrow(query, filters.status, filters.tier, filters.search.strip())


def _build_entries(tx: Tx, review_ids: Sequence[str]) -> list[InboxEntry]:
    parts: list[KindParts] = []
    for kind, views in KINDS.items():
        if ids := [review_id for review_id in review_ids if ReviewKind.of(review_id) is kind]:
            rows = tx.all(sa.select(kind.table).where(kind.table.review_id.in_(ids)))
            parts += views.entry_parts(tx, rows)
    query = (
        sa.select(CallRow.call_id, CallRow.target, WorkflowRow.secrets)
        .join(WorkflowRow, WorkflowRow.key == CallRow.workflow_key)
        .where(CallRow.call_id.in_({part.review.call_id for part in parts}))
    )
    calls = {call.call_id: call for call in tx.execute(query)}
    with_messages = _ids_with_waiting_messages(tx, [part.review for part in parts])
    entries = {}
    for review, subject, previewed, fields in parts:
        masker = Masker(calls[review.call_id].secrets).for_call(subject)
        entries[review.review_id] = masker.build(
            InboxEntry,
            review,
            kind=ReviewKind.of(review.review_id),
            tool=subject.tool,
            params=subject.params,
            risk_tier=subject.risk_tier,
            target=calls[review.call_id].target,
            preview_summary=masker.preview_summary(previewed) if previewed else "",
            has_waiting_messages=review.review_id in with_messages,
            **fields,
        )
    return [entries[review_id] for review_id in review_ids]


def _ids_with_waiting_messages(tx: Tx, reviews: list[Review]) -> set[str]:
    """Returns the ids of the open reviews whose user has sent a message that still waits."""
    keys = {review.review_id: review.workflow_key for review in reviews if not review.closed_at}
    queued = sa.select(WorkflowRow).where(
        WorkflowRow.key.in_(keys.values()), WorkflowRow.queued_inputs > 0
    )
    waiting = waiting_messages.read_unmasked(tx, tx.all(queued) if keys else [])
    return {review_id for review_id, key in keys.items() if waiting[key]}


@lru_cache(maxsize=1024)  # A list that is open in a browser reloads every few seconds.
def _render_cached(params_json: str) -> RenderedPreview:
    return render_preview(json.loads(params_json))
