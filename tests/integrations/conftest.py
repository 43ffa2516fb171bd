import pytest

from tests.support.gateway import running_gateway


@pytest.fixture
def gateway(database, tmp_path):
    with running_gateway(database, tmp_path) as running:
        yield running
