import pytest

from tests.fakes.smtp import SmtpServer
from tests.inbox.office import Office
from tests.inbox.shop import ANA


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
