import pytest

from hitl.policy import Policies
from tests.support.apps.api_shop import API_SHOP, POLICY
from tests.support.system import System


@pytest.fixture(scope="package")
def policies(tmp_path_factory):
    """Of two tenants, with the same reviewers."""
    folder = tmp_path_factory.mktemp("policies")
    for tenant in ("default", "acme"):
        (folder / f"{tenant}.toml").write_text(POLICY)
    return Policies(folder)


@pytest.fixture
def system(database, policies):
    return System(database, policies, API_SHOP)
