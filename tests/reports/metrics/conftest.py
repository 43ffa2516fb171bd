import pytest

from hitl.policy import Policies
from tests.support.apps.gate_only import GATE_ONLY
from tests.support.policies import policy
from tests.support.system import System


@pytest.fixture
def system(database, tmp_path):
    """For external agents. Its policy names the tool `refund`, and a pattern."""
    path = tmp_path / "policy.toml"
    path.write_text(policy('when = "params.cents > 100"', top='[tools]\n"read_*" = "low"'))
    return System(database, Policies(path), GATE_ONLY)
