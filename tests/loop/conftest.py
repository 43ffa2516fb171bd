import pytest

from hitl.loop import ClaudeClient
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.store.database import DEFAULT_LEASE
from tests.support.apps import Example
from tests.support.apps.loop_shop import POLICY, Shop
from tests.support.system import System


@pytest.fixture(scope="package")
def policies(tmp_path_factory):
    path = tmp_path_factory.mktemp("loop") / "policy.toml"
    path.write_text(POLICY)
    return Policies(path)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def engine(database, policies, shop):
    return build_engine(database, shop.app(), policies, DEFAULT_LEASE)


@pytest.fixture
def deploy(database, policies, shop, claude):
    """Opens another `System` on the same database, with the agent's options and the fake Claude."""

    def deployed(*, app=None, client=None, tenant="default", **options):
        example = Example(lambda ran: app or shop.app(**options))
        model = ClaudeClient(client or claude.client())
        return System(database, policies, example, tenant, model=model)

    yield deployed
    assert claude.refused == []


@pytest.fixture
def system(deploy):
    return deploy()
