"""For Prometheus."""

from apiflask import APIBlueprint
from flask import Response

from hitl.errors import Forbidden
from hitl.identity.tokens import DEFAULT_TENANT
from hitl.reports.metrics.scrape import MEDIA_TYPE, scrape
from hitl.schemas.enums import Role

from .api.routing import authenticate, caller, only
from .service import service

blueprint = APIBlueprint("metrics", __name__, enable_openapi=False)
blueprint.before_request(authenticate)


@blueprint.get("/metrics")
@only(Role.ADMIN)
def read_metrics() -> Response:
    if caller().tenant != DEFAULT_TENANT:
        raise Forbidden(
            f"Metrics cover every tenant, so they take an admin token of the tenant "
            f"{DEFAULT_TENANT}. `hitl token create --role admin` makes one.",
            code="wrong_role",
        )
    return Response(scrape(service().engine), content_type=MEDIA_TYPE)
