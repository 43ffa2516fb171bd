"""The app that is upgraded. Both the first release and today's code import this file."""

from hitl import App

SECRET_KEY = "the key of the upgrade test, and of nothing else"
CARD = "4242424242424242"
ANA, BEN, FAY, GUS = (f"{name}@example.com" for name in ("ana", "ben", "fay", "gus"))

POLICY = """
[tools]
migrate = "high"

[groups.support]
members = ["ana@example.com", "ben@example.com"]
slack_channel = "C0SUPPORT"
email = true

[groups.finance]
members = ["fay@example.com", "gus@example.com"]

[defaults]
reviewers = "support"

[[rules]]
name = "large-refund"
tool = "refund"
when = "params.cents > 5000 && params.cents <= 100000"

[[rules]]
name = "huge-refund"
tool = "refund"
when = "params.cents > 100000"
reviewers = "finance"
quorum = 2

[[rules]]
name = "payments-per-vendor"
tool = "pay"
total = { of = "params.cents", per = "params.vendor", within = "24h", over = 10000 }
"""


def build(effects):
    app = App()

    @app.tool(risk_tier="medium")
    def refund(order_id: str, cents: int) -> str:
        """Refund part of an order."""
        effects.append(("refund", order_id, cents))
        if order_id == "flaky":
            raise ConnectionError("The bank hung up")
        return "Refunded"

    @app.tool(risk_tier="medium")
    def pay(vendor: str, cents: int) -> str:
        """Pay a vendor."""
        effects.append(("pay", vendor, cents))
        return "Paid"

    @app.tool(risk_tier="high", sensitive=["card"])
    def charge(card: str, cents: int) -> str:
        """Charge a card."""
        effects.append(("charge", card, cents))
        return f"Charged {card}"

    @app.tool(risk_tier="high")
    def ship(order_id: str) -> str:
        """Send a parcel."""
        effects.append(("ship", order_id))
        return "Shipped"

    app.agent("clerk", system="You work in a shop.", tools=[refund, pay, charge, ship])
    return app
