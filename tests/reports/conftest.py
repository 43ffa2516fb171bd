import pytest

from tests.reports.support import cli_for, reporting_system


@pytest.fixture
def system(database, tmp_path):
    return reporting_system(database, tmp_path)


@pytest.fixture
def cli(system, database_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return cli_for(system, database_url)
