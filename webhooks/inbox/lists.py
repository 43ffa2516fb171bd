"""The inbox, and its history."""

from typing import Literal

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from hitl.schemas.enums import ApprovalStatus, RiskTier
from hitl.store.tables import ApprovalRow, ResolutionRow
from hitl.views import inbox
from hitl.views.access import ReviewTable, Viewer

from .request_context import ListQuery, viewer_snapshot
from .signin import login_required

blueprint = Blueprint("lists", __name__)


class ReviewListQuery(ListQuery, frozen=True):
    who: Literal["me", "all"] | None = None
    kind: Literal["approval", "unknown"] | ApprovalStatus | None = None
    risk: RiskTier | None = None

    @property
    def narrows(self) -> bool:
        return bool(self.q or self.kind or self.risk)

    def wanted(self, *, mine_by_default: bool) -> inbox.InboxFilter:
        tables: tuple[ReviewTable, ...] = inbox.BOTH
        if self.kind:
            tables = (ResolutionRow,) if self.kind == "unknown" else (ApprovalRow,)
        return inbox.InboxFilter(
            mine=self.who == "me" if self.who else mine_by_default,
            tables=tables,
            status=self.kind if isinstance(self.kind, ApprovalStatus) else None,
            tier=self.risk,
            search=self.q,
            page=self.page,
        )


@blueprint.get("/")
def home() -> ResponseReturnValue:
    return redirect(url_for(".pending"))


@blueprint.get("/approvals")
@login_required
def pending() -> ResponseReturnValue:
    query = ReviewListQuery.read()
    with viewer_snapshot() as (tx, viewer):
        wanted = query.wanted(mine_by_default=_has_own_work(viewer))
        listing = inbox.pending(tx, viewer, wanted)
    if query.page > 1 and not listing.entries:  # Others have emptied it.
        return redirect(url_for(".pending", **query.but(page=1)))
    return render_template("pending.html", query=query, mine=wanted.mine, listing=listing)


@blueprint.get("/approvals/next")
@login_required
def most_urgent() -> ResponseReturnValue:
    with viewer_snapshot() as (tx, viewer):
        waiting = inbox.pending(tx, viewer, inbox.InboxFilter(mine=True)).entries
    if not waiting:
        return redirect(url_for(".pending"))
    return redirect(url_for("reviews.show", review_id=waiting[0].review_id))


@blueprint.get("/history")
@login_required
def history() -> ResponseReturnValue:
    query = ReviewListQuery.read()
    wanted = query.wanted(mine_by_default=False)
    with viewer_snapshot() as (tx, viewer):
        listing = inbox.history(tx, viewer, wanted)
    return render_template("history.html", query=query, mine=wanted.mine, listing=listing)


def _has_own_work(viewer: Viewer) -> bool:
    return viewer.is_reviewer or not viewer.is_admin
