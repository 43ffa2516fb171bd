import pytest

from tests.support.apps.mail_shop import POLICY, Office
from tests.support.fakes.smtp import SmtpServer


@pytest.fixture
def smtp():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def office(database, smtp, tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    return Office(database, smtp, tmp_path / "policy.toml")
