"""The API's routes that read and decide approvals."""

from hitl import views
from hitl.engine.reviews.decide import decide
from hitl.schemas.enums import Role
from hitl.schemas.requests import DecisionRequest
from hitl.schemas.resources import Approval, Page, Receipt

from ..service import service
from .auth import caller, create_blueprint, require_roles, snapshot
from .query_params import ApprovalFilter

routes = create_blueprint("approvals")


class ApprovalPage(Page[Approval]):
    pass


@routes.get("/approvals")
@routes.input(ApprovalFilter, "query", arg_name="query")
@routes.output(ApprovalPage)
def list_approvals(query: ApprovalFilter) -> Page[Approval]:
    """List approvals, newest first."""
    if query.mine:
        caller().require(Role.REVIEWER)
    with snapshot() as tx:
        return views.list_approvals(
            tx,
            service().engine.policies,
            caller().tenant,
            query.window,
            status=query.status,
            reviewer=caller().email if query.mine else None,
        )


@routes.get("/approvals/<approval_id>")
@routes.output(Approval)
def get_approval(approval_id: str) -> Approval:
    """Read an approval."""
    with snapshot() as tx:
        return views.get_approval(tx, service().engine.policies, caller().tenant, approval_id)


@routes.post("/approvals/<approval_id>/decision")
@require_roles(Role.REVIEWER)
@routes.input(DecisionRequest, arg_name="body")
@routes.output(Receipt)
def decide_approval(approval_id: str, body: DecisionRequest) -> Receipt:
    """Approve, reject or edit a call.

    The policy must name the token's reviewer.
    """
    return decide(service().engine, caller().tenant, approval_id, caller().actor, body)
