import pytest

from hitl.policy import Policies
from tests.support.api import Site
from tests.support.apps.api_shop import POLICY


@pytest.fixture(scope="package")
def policies(tmp_path_factory):
    """Of two tenants, with the same reviewers."""
    folder = tmp_path_factory.mktemp("policies")
    for tenant in ("default", "acme"):
        (folder / f"{tenant}.toml").write_text(POLICY)
    return Policies(folder)


@pytest.fixture
def site(database, policies):
    return Site(database, policies)
