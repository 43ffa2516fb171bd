import pytest


@pytest.fixture
def system(open_slack_system):
    return open_slack_system()
