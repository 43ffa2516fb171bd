import pytest

from tests.fakes.smtp import SmtpServer
from tests.mail.office import POLICY, Office


@pytest.fixture
def smtp():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def office(database, smtp, tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    return Office(database, smtp, tmp_path / "policy.toml")
