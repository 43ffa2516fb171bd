"""From settings to an engine. Whatever is wrong with them stops start-up here."""

from hitl.app import load_app
from hitl.channels.webhook import require_secret
from hitl.engine import Engine
from hitl.policy import Policies
from hitl.settings import Settings
from hitl.store import schema
from hitl.store.database import Database, Doorbell
from hitl.store.tables import Row


def open_database(
    settings: Settings, *, doorbell: Doorbell | None = None, connections: int = 2
) -> Database:
    """It connects on first use. With no doorbell, new jobs wait for the sweep."""
    return Database(
        settings.require_database_url(),
        lease=settings.lease,
        sweep=settings.sweep,
        doorbell=doorbell,
        connections=connections,
    )


def open_engine(
    settings: Settings, *, doorbell: Doorbell | None = None, connections: int = 2
) -> Engine:
    """Leaves no connection open, so the caller may fork."""
    database = open_database(settings, doorbell=doorbell, connections=connections)
    engine = Engine(
        database, load_app(settings.hitl_app), Policies(settings.hitl_policy), settings.lease
    )
    require_secret(settings, engine.policies)
    schema.require_current(database)
    database.close()
    Row.registry.configure()  # Once, here, instead of in the first job of each forked process.
    return engine
