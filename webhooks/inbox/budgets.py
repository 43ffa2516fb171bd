"""The pages that list budgets, show what one has covered, and revoke it."""

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from hitl.engine.budgets import revoke
from hitl.views import inbox_budgets
from hitl.views.budgets import describe

from ..service import service
from .request_context import ListQuery, current_actor, viewer_snapshot
from .signin import login_required

blueprint = Blueprint("budget_pages", __name__, url_prefix="/budgets")
blueprint.add_app_template_filter(describe, "describe_budget")


@blueprint.get("")
@login_required
def index() -> ResponseReturnValue:
    query = ListQuery.read()
    with viewer_snapshot() as (tx, viewer):
        budgets, has_more = inbox_budgets.read_list(tx, viewer, query.page)
    return render_template("budgets/list.html", budgets=budgets, has_more=has_more, query=query)


@blueprint.get("/<budget_id>")
@login_required
def show(budget_id: str) -> ResponseReturnValue:
    query = ListQuery.read()
    details = _read(budget_id, query.page)
    return render_template("budgets/budget.html", query=query, **details._asdict())


@blueprint.post("/<budget_id>/revoke")
@login_required
def revoke_from_page(budget_id: str) -> ResponseReturnValue:
    revoke(service().engine, _read(budget_id).budget.tenant, budget_id, current_actor())
    return redirect(url_for(".show", budget_id=budget_id), 303)


def _read(budget_id: str, page: int = 1) -> inbox_budgets.BudgetDetails:
    with viewer_snapshot() as (tx, viewer):
        return inbox_budgets.read_details(tx, service().engine.policies, viewer, budget_id, page)
