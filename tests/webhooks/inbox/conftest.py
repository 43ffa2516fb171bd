import pytest

from tests.support.apps.inbox_shop import INBOX_SHOP
from tests.support.people import ANA
from tests.support.system import System


@pytest.fixture
def mailing(database, tmp_path, smtp):
    """Like `system`, and it sends mail."""
    return System(database, tmp_path / "policy.toml", INBOX_SHOP, smtp=smtp)


@pytest.fixture
def ana(system):
    return system.person(ANA)
