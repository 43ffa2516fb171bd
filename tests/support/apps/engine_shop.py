"""A desk whose payment has a preview and sensitive params, over a bank that tests can change."""

from types import SimpleNamespace
from typing import Annotated

from pydantic import AfterValidator

from hitl import Preview, ToolContext
from hitl.testing import call

CARD, PIN = "4111 1111 1111 1111", "0713"


def transfer(cents=500, payee="acme", **more):
    return call("transfer", **{"cents": cents, "payee": payee, "card": CARD, "pin": PIN} | more)


def _a_card(number):
    if not number[:1].isdigit():
        raise ValueError(f"{number} is no card")
    return number


def add_payments(desk):
    """Returns the bank. Its `preview` and `effect` may be replaced."""
    app = desk.engine.app
    bank = SimpleNamespace(accounts={"acme": "DE01", "bolt": "FR07"}, paid=[], previews=0)
    bank.effect = lambda card: f"Charged {card}"
    bank.preview = lambda cents, payee, card: Preview(
        summary=f"Pay {cents} to {payee} from {card}",
        before={"payee": {"iban": bank.accounts[payee]}},
        after={"payee": {"iban": bank.accounts[payee]}, "paid": cents},
    )

    @app.tool(risk_tier="high", sensitive=["card", "pin"])
    def transfer(
        cents: int,
        payee: str,
        card: Annotated[str, AfterValidator(_a_card)],
        pin: str,
        note: str = "",
    ) -> str:
        """Pay someone."""
        bank.paid.append((cents, bank.accounts[payee], card, pin))
        return bank.effect(card)

    @transfer.preview
    def _(ctx: ToolContext, cents, payee, card, pin, note):
        bank.previews += 1
        return bank.preview(cents, payee, card)

    del app.agents["clerk"]
    app.agent("clerk", tools=app.tools.values())
    return bank
