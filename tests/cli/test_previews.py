from dataclasses import replace
from pathlib import Path

import pytest

from hitl import App, Preview
from hitl.previews.fallback import PREVIEW_FAILED
from hitl.testing import call
from tests.support.apps.cli_shop import CLI_SHOP
from tests.support.system import System


def build(ran):
    app = App()

    @app.tool(risk_tier="high", sensitive=["pin", "code", "keys"])
    def refund(cents: int, pin: str, code: int, keys: list[str]) -> str:
        """Refund an order."""
        ran.append((pin, code, keys))
        return "Refunded"

    @refund.preview
    def _(cents, pin, code, keys):
        return Preview(f"Refund a {100 // cents}th\x1b[2J", {"paid": 100}, {"paid": 100 - cents})

    @app.tool(risk_tier="high")
    def wire(sql: str) -> str:
        """Run SQL."""

    app.agent("support", tools=[refund, wire])
    return app


@pytest.fixture
def cli_system(cli, database, database_url):
    cli.env["DATABASE_URL"] = database_url
    return System(database, Path("policy.toml"), replace(CLI_SHOP, build=build))


def test_show_has_the_preview_and_edit_finds_the_type_of_a_masked_param(
    dev, cli, system, monkeypatch
):
    secrets = {"pin": "0000", "code": 1, "keys": []}
    sound, failed = (system.ask(call("refund", cents=cents, **secrets)) for cents in (10, 0))

    assert "Refund a 10th\\u{1b}[2J\n  paid: 100 → 90" in cli("approvals", "show", sound)
    shown = cli("approvals", "show", failed)
    assert "The preview failed. " in shown and "ZeroDivisionError" in shown
    shown = cli("approvals", "show", system.ask(call("wire", sql="update t set a=1")))
    assert shown.count("UPDATE with no WHERE") == 1
    assert "  | update t\n  | set a=1" in shown

    monkeypatch.setattr("hitl.previews.render.find_statements", lambda params: 1 / 0)
    shown = cli("approvals", "show", system.ask(call("wire", sql="drop table t")))
    assert PREVIEW_FAILED in shown and "drop table t" in shown
    assert "wire" in cli("approvals", "list")

    assert "keys" in cli.refusal("approvals", "edit", sound, "keys=7")
    cli("approvals", "edit", sound, "pin=1234", "code=56", 'keys=["a"]')
    assert system.ran == [("1234", 56, ["a"])]
