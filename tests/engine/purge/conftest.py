from functools import partial
from pathlib import Path

import pytest

from hitl.audit import SYSTEM
from hitl.identity import tokens
from hitl.schemas.enums import Role
from tests.channels.slack.conftest import open_office, patience
from tests.cli.conftest import cli, dead, dev, shop, web
from tests.support.api import Caller
from tests.support.apps.inbox_shop import POLICY
from tests.support.web import Office

__all__ = ["cli", "dead", "dev", "open_office", "patience", "shop", "web"]


@pytest.fixture
def office(cli, database, database_url):
    """The inbox's shop. `cli` has its database and its policy."""
    path = Path("policy.toml").absolute()
    path.write_text(POLICY)
    cli.env = {"DATABASE_URL": database_url, "HITL_SECRET_KEY": "k" * 64}
    return Office(database, path)


@pytest.fixture
def caller(office):
    return partial(_caller, office)


def _caller(office, role, email=None, **options):
    with office.engine.database.transaction() as tx:
        return Caller(office.app, tokens.create(tx, SYSTEM, Role(role), email=email, **options))
