"""The lists of open and closed reviews."""

from typing import Literal

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from hitl.records.reviews import ReviewKind
from hitl.schemas.enums import ApprovalStatus, RiskTier
from hitl.views import inbox

from .request_context import ListQuery, viewer_snapshot
from .signin import login_required

blueprint = Blueprint("lists", __name__)


class ReviewListQuery(ListQuery, frozen=True):
    who: Literal["me", "all"] | None = None
    kind: Literal["approval", "unknown"] | ApprovalStatus | None = None
    risk: RiskTier | None = None

    @property
    def is_filtered(self) -> bool:
        return bool(self.q or self.kind or self.risk)

    def to_filter(self, *, mine_by_default: bool) -> inbox.InboxFilter:
        kind = ReviewKind.RESOLUTION if self.kind == "unknown" else ReviewKind.APPROVAL
        return inbox.InboxFilter(
            mine=self.who == "me" if self.who else mine_by_default,
            kinds=(kind,) if self.kind else tuple(ReviewKind),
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
        filters = query.to_filter(mine_by_default=viewer.is_reviewer or not viewer.is_admin)
        listing = inbox.pending(tx, viewer, filters)
    if query.page > 1 and not listing.entries:  # Other reviewers have emptied this page.
        return redirect(url_for(".pending", **query.url_args(page=1)))
    return render_template("pending.html", query=query, mine=filters.mine, listing=listing)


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
    filters = query.to_filter(mine_by_default=False)
    with viewer_snapshot() as (tx, viewer):
        listing = inbox.history(tx, viewer, filters)
    return render_template("history.html", query=query, mine=filters.mine, listing=listing)
