import pytest

from hitl import App
from hitl.policy import Policies
from tests.engine.conftest import desk  # noqa: F401
from tests.support.api import Site
from tests.support.system import policy


@pytest.fixture
def site(database, tmp_path):
    """For external agents. Its policy names the tool `refund`, and a pattern."""
    path = tmp_path / "policy.toml"
    path.write_text(policy('when = "params.cents > 100"', top='[tools]\n"read_*" = "low"'))
    return Site(database, Policies(path), app=App())
