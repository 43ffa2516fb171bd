from contextlib import closing
from datetime import datetime

import psycopg2
import pytest

from hitl.channels.slack import receiver
from hitl.channels.timer_thread import TimerThread
from hitl.store.database import Database
from hitl.testing import say
from tests.support.apps import Example
from tests.support.cli import Cli
from tests.support.fakes.slack_state import Message, User
from tests.support.slack import SlackSystem
from tests.system.upgrade.shop import POLICY, SECRET_KEY, build
from tests.system.upgrade.support import OLD, RELEASE, WAITING


@pytest.fixture
def cli(_hitl_databases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with _hitl_databases.fresh(migrated=False) as url:
        with closing(psycopg2.connect(url)) as connection, connection:
            connection.cursor().execute((RELEASE / "database.sql").read_text())
        cli = Cli({"DATABASE_URL": url, "HITL_SECRET_KEY": SECRET_KEY})
        assert "Migrated the database." in cli("migrate")
        yield cli


@pytest.fixture
def database(cli):
    with closing(Database(cli.env["DATABASE_URL"])) as opened:
        yield opened


@pytest.fixture
def system(database, slack, smtp, tmp_path, monkeypatch):
    monkeypatch.setattr(receiver, "TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(TimerThread, "set", lambda *_: None)
    slack.users |= {each["id"]: User(**each) for each in OLD["slack_users"].values()}
    slack.posted += [Message(**each) for each in OLD["slack_messages"]]
    settings = {"hitl_public_url": "http://hitl.test", "hitl_secret_key": SECRET_KEY}
    example, now = Example(build, POLICY, settings=settings), datetime.fromisoformat(OLD["now"])
    system = SlackSystem(database, tmp_path / "policy.toml", slack, example, smtp=smtp, now=now)
    for workflow_id in WAITING:
        system.script(workflow_id, say("Done"))
    return system
