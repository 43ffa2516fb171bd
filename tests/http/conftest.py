import pytest

from hitl.policy import Policies
from tests.http.bank import POLICY
from tests.http.site import Site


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
