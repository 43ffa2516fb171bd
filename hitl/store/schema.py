"""Brings the database's schema up to date, and refuses one that this version cannot use."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, cast

import sqlalchemy as sa
from psycopg2.errors import InsufficientPrivilege

from hitl.errors import ConfigError
from hitl.store.database import Database, translate_outages
from hitl.store.timeouts import SHORT_SECONDS, round_trip_timeout, shared_deadline

if TYPE_CHECKING:
    from alembic.config import Config

MIGRATIONS = Path(__file__).with_name("migrations")
REVISIONS = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
OLDEST_POSTGRESQL = 15


def alembic_config(connection: sa.Connection | None = None) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def migrate(database: Database) -> bool:
    """Applies the missing migrations in one transaction, and returns whether there were any."""
    from alembic import command

    # Rewriting a large table may take any length of time.
    with (
        translate_outages(),
        database.engine.connect() as connection,
        round_trip_timeout(math.inf),
        connection.begin(),
    ):
        if int((connection.dialect.server_version_info or (0,))[0]) < OLDEST_POSTGRESQL:
            raise ConfigError(f"hitl needs PostgreSQL {OLDEST_POSTGRESQL} or later.")
        # A second `hitl migrate` waits here, then finds nothing to do.
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('hitl.migrate'))")
        before = _revision(connection)
        _refuse_newer(before)
        try:
            command.upgrade(alembic_config(connection), "head")
        except sa.exc.ProgrammingError as error:
            if not isinstance(error.orig, InsufficientPrivilege):
                raise
            cause = str(error.orig).partition("\n")[0]
            raise ConfigError(
                f"Cannot migrate: {cause}. Put the database's owner in DATABASE_URL."
            ) from error
        return before != REVISIONS[-1]


def require_current(database: Database) -> None:
    """Raises `ConfigError` unless the database has exactly the schema that this version needs."""
    with (
        translate_outages(),
        shared_deadline(SHORT_SECONDS),
        database.engine.connect() as connection,
    ):
        revision = _revision(connection)
    _refuse_newer(revision)
    if revision != REVISIONS[-1]:
        state = f"is at revision {revision}" if revision else "has no hitl tables"
        raise ConfigError(
            f"The database {state}, and this version needs {REVISIONS[-1]}. Run `hitl migrate`."
        )


def _revision(connection: sa.Connection) -> str | None:
    if connection.scalar(sa.text("SELECT to_regclass('hitl.alembic_version')")) is None:
        return None
    return cast(str | None, connection.scalar(sa.text("SELECT * FROM hitl.alembic_version")))


def _refuse_newer(revision: str | None) -> None:
    if revision and revision not in REVISIONS:
        raise ConfigError(
            f"The database is at revision {revision}, from a newer hitl than this one. "
            "Deploy that version, or a later one."
        )
