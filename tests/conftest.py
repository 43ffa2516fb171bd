import gc
from contextlib import closing

import pytest

from hitl.store.database import Database
from tests.support import caches
from tests.support.cluster import running_cluster
from tests.support.fakes.anthropic import FakeAnthropic
from tests.support.fakes.slack import FakeSlack

caches.share_between_tests()


def pytest_collection_finish():
    # A full collection of every library's objects can stall a busy machine past Slack's limit.
    gc.freeze()


@pytest.fixture
def database_url(_hitl_databases):
    """Of an empty, migrated database."""
    with _hitl_databases.fresh() as url:
        yield url


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as opened:
        yield opened


@pytest.fixture
def claude():
    with FakeAnthropic() as fake:
        yield fake


@pytest.fixture
def slack():
    with FakeSlack() as fake:
        yield fake


@pytest.fixture
def cluster(tmp_path, database_url, claude):
    """The bank, with no process started yet."""
    with running_cluster(tmp_path, database_url, claude.env) as running:
        yield running
