import pytest

from tests.audit.trail import SECRET, Trail
from tests.cli.conftest import cli, dead, shop  # noqa: F401


@pytest.fixture
def trail(cli, shop):  # noqa: F811
    cli.env["HITL_AUDIT_KEY"] = SECRET
    return Trail(cli, shop.engine)
