import os
import re
import secrets
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from pytest_alembic.tests import test_single_head_revision, test_upgrade  # noqa: F401

from hitl import store
from hitl.errors import ConfigError
from hitl.store import schema
from hitl.store.database import Database
from hitl.store.tables import Row
from tests.support.waiting import wait_until

_CATALOGUE = """
    SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default,
                     is_identity)
    FROM information_schema.columns WHERE table_schema = 'hitl'
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'hitl'
    UNION ALL SELECT concat_ws(' ', conname, regexp_replace(
        pg_get_constraintdef(oid), '::(character varying|text)(\\[\\])?|[()]', '', 'g'))
    FROM pg_constraint WHERE connamespace = 'hitl'::regnamespace
"""


@pytest.fixture
def alembic_config():
    return schema.alembic_config()


@pytest.fixture
def alembic_engine(empty):
    with empty.engine.begin() as connection:
        yield connection


def run(database, statement):
    with database.engine.begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.scalars().all() if result.returns_rows else None


def catalogue(database):
    return {line for line in run(database, _CATALOGUE) if "alembic_version" not in line}


def test_the_migrations_make_the_tables_that_the_code_declares(database, empty):
    run(empty, "CREATE SCHEMA hitl")
    run(empty, "CREATE FUNCTION hitl.now() RETURNS timestamptz LANGUAGE sql AS 'SELECT now()'")
    Row.metadata.create_all(empty.engine)

    assert catalogue(database) == catalogue(empty) != set()


def test_no_migration_imports_code_that_a_later_release_may_change():
    files = list(Path(store.__file__).parent.glob("migrations/versions/*.py"))
    imports = re.compile(r"^\s*(from|import) hitl", re.MULTILINE)

    assert files and [each.name for each in files if imports.search(each.read_text())] == []


def test_nothing_is_made_outside_our_schema(database):
    outside = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"

    assert run(database, outside) == []


def test_of_several_migrations_at_once_one_does_the_work(empty):
    url = empty.engine.url.render_as_string(hide_password=False)
    command = [sys.executable, "-m", "hitl", "migrate"]
    environment = os.environ | {"DATABASE_URL": url}
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    here = " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"

    with empty.engine.begin() as gate:
        gate.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('hitl.migrate'))")
        pair = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in "ab"]
        wait_until(lambda: run(empty, waiting + here) == [2], timeout=120)

    assert sorted((each.communicate()[0], each.returncode) for each in pair) == [
        (b"Migrated the database.\n", 0),
        (b"The database is up to date.\n", 0),
    ]
    schema.require_current(empty)


def test_the_owner_can_migrate_and_anyone_else_is_told_who_can(empty):
    role, url = f"hitl_{secrets.token_hex(4)}", empty.engine.url
    run(empty, f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
    as_role = url.set(username=role, password="secret").render_as_string(hide_password=False)

    with closing(Database(as_role)) as database:
        with pytest.raises(ConfigError, match=r"permission denied.*database's owner"):
            schema.migrate(database)
        run(empty, f"ALTER DATABASE {url.database} OWNER TO {role}")

        assert schema.migrate(database)


def test_an_unmigrated_database_is_refused_with_what_to_run(empty):
    with pytest.raises(ConfigError, match=r"has no hitl tables.*`hitl migrate`"):
        schema.require_current(empty)


def test_an_older_schema_is_refused_with_what_to_run(database):
    run(database, "UPDATE hitl.alembic_version SET version_num = '0001'")

    with pytest.raises(ConfigError, match=r"at revision 0001.*`hitl migrate`"):
        schema.require_current(database)


@pytest.mark.parametrize("action", [schema.require_current, schema.migrate])
def test_a_newer_schema_is_refused_with_what_to_run(database, action):
    run(database, "UPDATE hitl.alembic_version SET version_num = '9999'")

    with pytest.raises(ConfigError, match=r"newer hitl.*Deploy that version"):
        action(database)
