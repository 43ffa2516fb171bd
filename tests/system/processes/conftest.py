import pytest

from tests.support.cluster import running_cluster
from tests.support.fakes.anthropic import FakeAnthropic


@pytest.fixture(scope="module")
def module_claude():
    with FakeAnthropic() as fake:
        yield fake


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory, _hitl_databases, module_claude):
    folder = tmp_path_factory.mktemp("cluster")
    with _hitl_databases.fresh() as url, running_cluster(folder, url, module_claude.env) as running:
        yield running
