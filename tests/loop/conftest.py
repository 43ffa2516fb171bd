import pytest

from hitl.loop import ClaudeClient
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.store.database import DEFAULT_LEASE
from hitl.testing import Harness
from tests.support.apps.loop_shop import POLICY, Shop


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
    """Each call gives a new worker on the same database. It takes the agent's options."""

    def deployed(*, app=None, client=None, tenant="default", **options):
        engine = build_engine(database, app or shop.app(**options), policies, DEFAULT_LEASE)
        return Harness(engine, tenant, model=ClaudeClient(client or claude.client()))

    yield deployed
    assert claude.refused == []


@pytest.fixture
def h(deploy):
    return deploy()
