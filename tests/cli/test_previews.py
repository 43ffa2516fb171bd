import pytest

from hitl import App, Preview
from hitl.previews.fallback import PREVIEW_FAILED
from tests.support.apps import cli_shop


@pytest.fixture(autouse=True)
def app(monkeypatch):
    app = App()

    @app.tool(risk_tier="high", sensitive=["pin", "code", "keys"])
    def refund(cents: int, pin: str, code: int, keys: list[str]) -> str:
        """Refund an order."""
        cli_shop.effects.append((pin, code, keys))
        return "Refunded"

    @refund.preview
    def _(cents, pin, code, keys):
        return Preview(f"Refund a {100 // cents}th\x1b[2J", {"paid": 100}, {"paid": 100 - cents})

    @app.tool(risk_tier="high")
    def wire(sql: str) -> str:
        """Run SQL."""

    app.agent("support", tools=[refund, wire])
    monkeypatch.setattr(cli_shop, "app", app)


def test_show_has_the_preview_and_edit_finds_the_type_of_a_masked_param(
    dev, cli, shop, monkeypatch
):
    secrets = {"pin": "0000", "code": 1, "keys": []}
    sound, failed = (shop.pending("refund", cents=cents, **secrets) for cents in (10, 0))

    assert "Refund a 10th\\u{1b}[2J\n  paid: 100 → 90" in cli("approvals", "show", sound)
    shown = cli("approvals", "show", failed)
    assert "The preview failed. " in shown and "ZeroDivisionError" in shown
    shown = cli("approvals", "show", shop.pending("wire", sql="update t set a=1"))
    assert shown.count("UPDATE with no WHERE") == 1
    assert "  | update t\n  | set a=1" in shown

    monkeypatch.setattr("hitl.previews.render.find_statements", lambda params: 1 / 0)
    shown = cli("approvals", "show", shop.pending("wire", sql="drop table t"))
    assert PREVIEW_FAILED in shown and "drop table t" in shown
    assert "wire" in cli("approvals", "list")

    assert "keys" in cli.refusal("approvals", "edit", sound, "keys=7")
    cli("approvals", "edit", sound, "pin=1234", "code=56", 'keys=["a"]')
    assert shop.effects == [("1234", 56, ["a"])]
