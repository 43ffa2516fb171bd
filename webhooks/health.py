from apiflask import APIBlueprint

from .service import service

blueprint = APIBlueprint("health", __name__)


@blueprint.get("/healthz")
def alive() -> dict[str, str]:
    """Whether the process answers."""
    return {"status": "ok"}


@blueprint.get("/readyz")
def ready() -> dict[str, str]:
    """Whether the database answers. Redis may be down: requests are still taken."""
    with service().engine.database.transaction():
        return {"status": "ok"}
