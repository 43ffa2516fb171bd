from pathlib import Path

import pytest

from tests.support.apps.inbox_shop import INBOX_SHOP
from tests.support.system import System


@pytest.fixture
def system(cli, database, database_url):
    """The inbox's shop. `cli` has its database and its policy."""
    Path("policy.toml").write_text(INBOX_SHOP.policy)
    cli.env = {"DATABASE_URL": database_url, "HITL_SECRET_KEY": "k" * 64}
    return System(database, Path("policy.toml"), INBOX_SHOP)
