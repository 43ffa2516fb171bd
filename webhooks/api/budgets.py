"""The API's routes that read and revoke budgets. A decision on an approval grants one."""

from hitl.engine.budgets import revoke
from hitl.schemas.enums import Role
from hitl.schemas.resources import Budget, Page
from hitl.views import budgets

from ..service import service
from .auth import caller, create_blueprint, require_roles, snapshot
from .query_params import BudgetFilter

routes = create_blueprint("budgets")


class BudgetPage(Page[Budget]):
    pass


@routes.get("/budgets")
@routes.input(BudgetFilter, "query", arg_name="query")
@routes.output(BudgetPage)
def list_budgets(query: BudgetFilter) -> Page[Budget]:
    """List budgets, newest first."""
    with snapshot() as tx:
        return budgets.list_budgets(tx, caller().tenant, query.window, status=query.status)


@routes.get("/budgets/<budget_id>")
@routes.output(Budget)
def get_budget(budget_id: str) -> Budget:
    """Read a budget."""
    with snapshot() as tx:
        return budgets.get_budget(tx, caller().tenant, budget_id)


@routes.post("/budgets/<budget_id>/revoke")
@require_roles(Role.REVIEWER, Role.ADMIN)
@routes.output(Budget)
def revoke_budget(budget_id: str) -> Budget:
    """Revoke a budget.

    Any reviewer of its rule, or an admin, may do so. Its unstarted calls then need approval again.
    """
    token = caller()
    is_admin = token.role is Role.ADMIN
    revoke(service().engine, token.tenant, budget_id, token.actor, is_admin=is_admin)
    with snapshot() as tx:
        return budgets.get_budget(tx, token.tenant, budget_id)
