"""Version 0.1.0 did not look for the echoes of short values."""

from contextlib import closing

import psycopg2

from hitl import views
from hitl.store.database import Database
from hitl.text import MASK
from tests.support.cli import Cli
from tests.system.upgrade.shop import SECRET_KEY
from tests.system.upgrade.support import RELEASE

WITH_A_SHORT_VALUE = """
    UPDATE hitl.calls SET params = '{"card": "737", "cents": 900}' WHERE workflow_id = 'sensitive';
    UPDATE hitl.workflows SET secrets = '[]', output = '"CVV 737, card 5500 0000 0000 0004"'
    WHERE workflow_id = 'sensitive'
"""


def test_a_short_value_is_masked_as_soon_as_the_database_is_migrated(_hitl_databases):
    with _hitl_databases.fresh(migrated=False) as url:
        with closing(psycopg2.connect(url)) as connection, connection:
            connection.cursor().execute((RELEASE / "database.sql").read_text())
            connection.cursor().execute(WITH_A_SHORT_VALUE)
        Cli({"DATABASE_URL": url, "HITL_SECRET_KEY": SECRET_KEY})("migrate")

        with closing(Database(url)) as database, database.snapshot() as tx:
            workflows = views.list_workflows(tx, "default", views.PageRequest()).items
    (output,) = [each.output for each in workflows if each.workflow_id == "sensitive"]
    assert output == f"CVV {MASK}, card {MASK}"
