"""The app and the policy that the commands are tried on."""

from hitl import App
from hitl.testing import call
from tests.support.apps import Example

POLICY = """
[groups.support]
members = ["ana@example.com", "ben@example.com"]

[groups.finance]
members = ["fay@example.com", "gus@example.com"]

[defaults]
reviewers = "support"

[[rules]]
name = "large-refund"
tool = "refund"
when = "params.cents > 5000"
reason = "Refunds over $50 need a second look"

[[rules]]
name = "any-wire"
tool = "wire"
reviewers = "finance"
quorum = 2
"""


def build(ran):
    app = App()

    @app.tool(risk_tier="low")
    def lookup(order_id: str) -> str:
        """Fetch an order."""
        return f"Order {order_id}"

    @app.tool(risk_tier="medium")
    def refund(order_id: str, cents: int) -> dict:
        """Refund an order."""
        ran.append((order_id, cents))
        if order_id.startswith("lost"):
            raise ConnectionResetError(f"The provider hung up on {order_id}")
        return {"refunded": cents}

    @app.tool(risk_tier="critical", timeout=40)
    def wire(cents: int) -> dict:
        """Wire money."""
        ran.append(("wire", cents))
        return {"wired": cents}

    app.agent("support", tools=[lookup, refund, wire])
    return app


app = build([])
"""The one that commands load, through HITL_APP."""
CLI_SHOP = Example(build, POLICY, "Help me", call("refund", order_id="A-100", cents=8000))
