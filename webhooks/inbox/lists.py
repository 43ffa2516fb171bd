"""The inbox, and its history."""

from typing import Literal

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from hitl.engine.views import inbox
from hitl.engine.views.viewers import ReviewTable, Viewer
from hitl.schemas.enums import ApprovalStatus, RiskTier
from hitl.store.tables import ApprovalRow, ResolutionRow

from .access import signed_in
from .reading import Query, as_visitor

blueprint = Blueprint("lists", __name__)


class Filters(Query, frozen=True):
    who: Literal["me", "all"] | None = None
    kind: Literal["approval", "unknown"] | ApprovalStatus | None = None
    risk: RiskTier | None = None

    @property
    def narrows(self) -> bool:
        return bool(self.q or self.kind or self.risk)

    def wanted(self, *, mine_by_default: bool) -> inbox.Filter:
        tables: tuple[ReviewTable, ...] = inbox.BOTH
        if self.kind:
            tables = (ResolutionRow,) if self.kind == "unknown" else (ApprovalRow,)
        return inbox.Filter(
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
@signed_in
def pending() -> ResponseReturnValue:
    query = Filters.read()
    with as_visitor() as (tx, viewer):
        wanted = query.wanted(mine_by_default=_has_own_work(viewer))
        listing = inbox.pending(tx, viewer, wanted)
    if query.page > 1 and not listing.entries:  # Others have emptied it.
        return redirect(url_for(".pending", **query.but(page=1)))
    return render_template("pending.html", query=query, mine=wanted.mine, listing=listing)


@blueprint.get("/approvals/next")
@signed_in
def most_urgent() -> ResponseReturnValue:
    with as_visitor() as (tx, viewer):
        waiting = inbox.pending(tx, viewer, inbox.Filter(mine=True)).entries
    if not waiting:
        return redirect(url_for(".pending"))
    return redirect(url_for("reviews.show", review_id=waiting[0].review_id))


@blueprint.get("/history")
@signed_in
def history() -> ResponseReturnValue:
    query = Filters.read()
    wanted = query.wanted(mine_by_default=False)
    with as_visitor() as (tx, viewer):
        listing = inbox.history(tx, viewer, wanted)
    return render_template("history.html", query=query, mine=wanted.mine, listing=listing)


def _has_own_work(viewer: Viewer) -> bool:
    return viewer.is_reviewer or not viewer.is_admin
