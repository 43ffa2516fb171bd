"""The app of the engine's tests, which has a tool of each risk tier."""

from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import AfterValidator

from hitl import App, NotExecuted, Preview, ToolContext
from hitl.testing import call
from tests.support.apps import Example

CARD, PIN = "4111 1111 1111 1111", "0713"


def lookup():
    return call("lookup", order="A")


def refund(cents, order="A"):
    return call("refund", cents=cents, order=order)


def pay(cents):
    return call("pay", cents=cents)


def build(ran):
    app = App()

    @app.tool(risk_tier="low")
    def lookup(order: str) -> str:
        """Fetch an order."""
        ran.append("lookup")
        return "shipped"

    @app.tool(risk_tier="medium")
    def refund(cents: int, order: str = "A") -> str:
        """Refund part of an order."""
        if order == "closed":
            raise NotExecuted("the order is closed")
        ran.append(f"refund {cents}")
        if order == "flaky":
            raise ConnectionError("the bank hung up")
        return "refunded"

    @app.tool(risk_tier="high")
    def pay(cents: int) -> str:
        """Pay a supplier."""
        ran.append(f"pay {cents}")
        return "paid"

    @app.tool(risk_tier="critical")
    def wipe() -> None:
        """Delete every order."""
        ran.append("wipe")

    @app.tool(risk_tier="medium")
    def credit(amount: Any = None) -> None:
        """Its type lets anything through to the policy."""
        ran.append(f"credit {amount}")

    @app.tool(risk_tier="medium")
    def run_sql(query: str) -> None:
        """Run a statement."""
        ran.append(query)

    @app.tool(risk_tier="medium")
    def send_email(recipients: list[str]) -> None:
        """Send the newsletter."""
        ran.append(f"mail {len(recipients)}")

    app.agent("clerk", tools=app.tools.values(), max_turns=8)
    return app


ENGINE_SHOP = Example(build)


def transfer(cents=500, payee="acme", **more):
    return call("transfer", **{"cents": cents, "payee": payee, "card": CARD, "pin": PIN} | more)


def _a_card(number):
    if not number[:1].isdigit():
        raise ValueError(f"{number} is no card")
    return number


def add_payments(system):
    """Adds the tool `transfer`, which has a preview and sensitive params.

    Returns the bank behind it, whose `accounts`, `preview` and `effect` a test may change.
    """
    app = system.engine.app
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
