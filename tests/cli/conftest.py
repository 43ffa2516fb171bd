import json
import os
import socket
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from werkzeug.serving import make_server

from hitl.audit import Actor
from hitl.cli import main
from hitl.identity import tokens
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.schemas.enums import Role, Via
from hitl.settings import VARIABLES, Settings
from hitl.store.database import DEFAULT_LEASE
from hitl.testing import call, say
from hitl.testing.harness import Harness
from hitl_webhooks.app import create_app
from tests.cli.support import serving_feed
from tests.support.apps import cli_shop

REVIEWERS = [f"{name}@example.com" for name in ("ana", "ben", "fay", "gus")]


@dataclass
class Cli:
    """Runs `hitl` in this process. `env` is its environment, and the folder is the test's own."""

    env: dict

    def run(self, *arguments, input=None, color=False, **env):
        inherited = {name: value for name, value in os.environ.items() if name not in VARIABLES}
        given = {name: value for name, value in (self.env | env).items() if value is not None}
        with patch.dict(os.environ, inherited | given, clear=True):
            words = [str(each) for each in arguments]
            return CliRunner().invoke(
                main, words, input, catch_exceptions=False, color=color, prog_name="hitl"
            )

    def __call__(self, *arguments, **options):
        """Of a command that must succeed: both streams, as a terminal shows them."""
        result = self.run(*arguments, **options)
        assert result.exit_code == 0, result.output
        return result.output

    def json(self, *arguments, **options):
        result = self.run(*arguments, "--json", **options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def refusal(self, *arguments, **options):
        """The message of a command that must fail."""
        result = self.run(*arguments, **options)
        assert result.exit_code != 0, result.output
        assert "Traceback" not in result.stderr
        return result.stderr.partition("Error: ")[2].strip()


class Shop(Harness):
    """The engine behind the commands. Jobs run inline, and only when asked to."""

    @property
    def engine(self):
        return self._engine

    @property
    def effects(self):
        return cli_shop.effects

    def work(self):
        self.advance("0s")

    def script(self, workflow_id, *replies):
        self._script.extend(workflow_id, replies)

    def ask(self, tool="refund", **params):
        """A workflow whose model makes this one call, and then says "Done"."""
        return self.start("support", "Help me", replies=[call(tool, **params), say("Done")])

    def pending(self, tool="refund", **params):
        params = params or {"order_id": "A-100", "cents": 8000}
        (approval_id,) = self.ask(tool, **params).pending_approvals
        return approval_id

    def change_policy(self, old, new):
        text = Path("policy.toml").read_text()
        assert old in text
        Path("policy.toml").write_text(text.replace(old, new, 1))
        self._engine.policies.refresh()

    def token(self, role, email=None, tenant="default"):
        with self._engine.database.transaction() as tx:
            name = "default" if role == "agent" else None
            creator = Actor("test", Via.CLI)
            return tokens.create(tx, creator, Role(role), email=email, tenant=tenant, name=name)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("policy.toml").write_text(cli_shop.POLICY)
    return Cli({"HITL_APP": "tests.support.apps.cli_shop:app"})


@pytest.fixture
def shop(cli, database, database_url):
    cli_shop.effects.clear()
    cli.env["DATABASE_URL"] = database_url
    return Shop(build_engine(database, cli_shop.app, Policies(Path("policy.toml")), DEFAULT_LEASE))


@pytest.fixture
def web(shop):
    """The API's address. The jobs that a request causes have run by the time it is answered."""
    app = create_app(Settings.model_construct(), shop.engine)

    @app.after_request
    def work(response):
        shop.work()
        return response

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture
def dev(cli, shop, web):
    """As under `hitl dev`: its file says where everything is, and the environment does not."""
    content = {
        "env": {"DATABASE_URL": cli.env.pop("DATABASE_URL"), "HITL_URL": web},
        "tokens": {
            "agent": shop.token("agent"),
            "admin": shop.token("admin"),
            "reviewers": {email: shop.token("reviewer", email) for email in REVIEWERS},
        },
    }
    Path(".hitl").mkdir()
    Path(".hitl/dev.json").write_text(json.dumps(content))
    return content


@pytest.fixture
def feed(shop):
    """The rotation of the group `support`. At first, Olga is on call."""
    with serving_feed() as served:
        shop.change_policy("[groups.support]", f'[groups.support]\non_call = "{served.url}"')
        yield served


@pytest.fixture
def dead():
    """A host and port of ours that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def frozen():
    """A host and port of ours that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
