from apiflask import APIBlueprint

from hitl.schemas.resources import Health

from .service import service

blueprint = APIBlueprint("health", __name__)


@blueprint.get("/healthz")
@blueprint.output(Health)
def check_alive() -> Health:
    """Whether the process answers."""
    return Health(status="ok")


@blueprint.get("/readyz")
@blueprint.output(Health)
def check_ready() -> Health:
    """Whether the database answers. Redis may be down: requests are still taken."""
    with service().engine.database.transaction():
        return Health(status="ok")
