from contextlib import closing

import pytest

from hitl.store.database import Database


@pytest.fixture
def empty(_hitl_databases):
    """A database that was never migrated."""
    with _hitl_databases.fresh(migrated=False) as url, closing(Database(url)) as database:
        yield database
