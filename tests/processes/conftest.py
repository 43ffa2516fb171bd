import pytest

from tests.fakes.anthropic import FakeAnthropic
from tests.processes.cluster import running_cluster


@pytest.fixture(scope="module")
def module_claude():
    with FakeAnthropic() as fake:
        yield fake


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory, _hitl_databases, module_claude):
    folder = tmp_path_factory.mktemp("cluster")
    with _hitl_databases.fresh() as url, running_cluster(folder, url, module_claude.env) as running:
        yield running
