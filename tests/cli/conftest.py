import pytest


@pytest.fixture
def system(cli_system):
    return cli_system
