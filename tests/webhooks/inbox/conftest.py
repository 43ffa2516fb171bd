import pytest

from tests.support.apps.inbox_shop import ANA
from tests.support.fakes.smtp import SmtpServer
from tests.support.web import Office


@pytest.fixture
def office(database, tmp_path):
    return Office(database, tmp_path / "policy.toml")


@pytest.fixture
def mailing(database, tmp_path):
    """An office that sends mail."""
    with SmtpServer() as smtp:
        yield Office(database, tmp_path / "policy.toml", smtp)


@pytest.fixture
def ana(office):
    return office.person(ANA)
