import pytest

from tests.reports.support import Office


@pytest.fixture
def office(database, tmp_path):
    return Office(database, tmp_path)


@pytest.fixture
def cli(office, database_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return office.cli(database_url)
