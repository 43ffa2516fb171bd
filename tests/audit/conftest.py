import pytest

from tests.audit.trail import SECRET, Trail


@pytest.fixture
def system(cli_system):
    return cli_system


@pytest.fixture
def trail(cli, system):
    cli.env["HITL_AUDIT_KEY"] = SECRET
    return Trail(cli, system.engine)
