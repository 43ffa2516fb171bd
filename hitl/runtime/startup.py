"""From settings to an engine. Whatever is wrong with them stops start-up here."""

from contextlib import suppress

from hitl.app import load_app
from hitl.channels.webhook import require_secret
from hitl.engine import Engine
from hitl.errors import ConfigError
from hitl.policy import Policies
from hitl.runtime.broker import Broker
from hitl.settings import Settings
from hitl.store import schema
from hitl.store.database import Database
from hitl.store.tables import Row


def optional_broker(settings: Settings) -> Broker | None:
    """For a command, which must work with nothing but the database."""
    with suppress(ConfigError):
        return Broker(settings.require_redis_url())
    return None


def open_database(
    settings: Settings,
    *,
    broker: Broker | None = None,
    connections: int = 2,
    allow_read_only: bool = False,
) -> Database:
    """It connects on first use. With no broker, new jobs wait for the sweep."""
    return Database(
        settings.require_database_url(),
        lease=settings.lease,
        sweep=settings.sweep,
        publisher=broker.publish if broker else None,
        shared_log=broker,
        connections=connections,
        allow_read_only=allow_read_only,
    )


def open_engine(
    settings: Settings,
    *,
    broker: Broker | None = None,
    connections: int = 2,
    check_names: bool = True,
) -> Engine:
    """Leaves no connection open, so the caller may fork.

    With `check_names`, a policy that does not fit the app is refused, now and on each change.
    """
    database = open_database(settings, broker=broker, connections=connections)
    app = load_app(settings.hitl_app)
    policies = Policies(settings.hitl_policy, app if check_names else None)
    engine = Engine(database, app, policies, settings.lease)
    require_secret(settings, engine.policies)
    schema.require_current(database)
    database.close()
    Row.registry.configure()  # Once, here, instead of in the first job of each forked process.
    return engine
