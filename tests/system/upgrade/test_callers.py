"""What version 0.1.0 stored belongs to the caller `default`, and has its true requesters."""

import re
from contextlib import closing

import psycopg2
import pytest

from tests.support.cli import Cli
from tests.system.upgrade.shop import ANA, SECRET_KEY
from tests.system.upgrade.support import OLD, RELEASE, TOKENS, api, approve, read


@pytest.fixture
def cli(_hitl_databases, tmp_path, monkeypatch):
    """The recorded database, as if its agent token had been made with Ana's `--email`."""
    monkeypatch.chdir(tmp_path)
    actor = r"('(?:workflow\.started|call\.requested)', )'(?:tok_\w+)'"
    dump, count = re.subn(actor, rf"\1'{ANA}'", (RELEASE / "database.sql").read_text())
    assert count
    with _hitl_databases.fresh(migrated=False) as url:
        with closing(psycopg2.connect(url)) as connection, connection:
            connection.cursor().execute(dump)
        cli = Cli({"DATABASE_URL": url, "HITL_SECRET_KEY": SECRET_KEY})
        cli("migrate")
        yield cli


def test_old_work_is_the_default_callers_and_its_asker_cannot_approve_it(system, cli):
    for workflow_id in ("by-card", OLD["fork"]):
        workflow = read(system, workflow_id)
        assert (workflow["caller"], workflow["requested_by"]) == ("default", ANA)
        assert approve(system, workflow_id, ANA).json["code"] == "own_request"
    (external,) = read(system, "external")["calls"]
    approval = api(system, TOKENS["agent"], f"approvals/{external['approval_id']}").json
    assert approval["requested_by"] == ANA

    def status(*options):
        token = cli("token", "create", "--role", "agent", *options).strip()
        return api(system, token, "workflows/by-card").status_code

    assert (status("--name", "default"), status()) == (200, 403)
