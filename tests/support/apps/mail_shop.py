"""The app and the policy of the mail and webhook tests."""

from hitl import App, Preview
from hitl.testing import call
from tests.support.apps import Example

SITE = "http://hitl.test"

POLICY = """
admins = ["ola@example.com"]

[groups.support]
members = ["ana@example.com", "ben@example.com", "cat@example.com"]
email = true

[groups.managers]
members = ["mia@example.com"]
email = true

[groups.finance]
members = ["fay@example.com"]

[defaults]
reviewers = "support"
escalate_to = "managers"
remind_after = "15m"
escalate_after = "2h"
expire_after = "4h"

[[rules]]
name = "large-refund"
tool = "refund"
reason = "Refunds need a second look"

[[rules]]
name = "huge-refund"
tool = "refund"
when = "params.cents > 100000"
quorum = 2
"""


def refund(cents=8000, order_id="A-100", **more):
    return call("refund", order_id=order_id, cents=cents, **more)


def build(ran):
    """A test may change the app's `orders`, which the preview shows."""
    app = App()
    app.orders = {name: {"payee": "Jo Bloggs", "refunded_cents": 0} for name in ("A-100", "flaky")}

    @app.tool(risk_tier="medium", sensitive=["card"])
    def refund(order_id: str, cents: int, note: str = "", card: str = "") -> str:
        """Refund part of an order."""
        if order_id == "flaky":
            raise ConnectionError("The bank hung up")
        return "Refunded"

    @refund.preview
    def _(order_id, cents, note, card):
        order = app.orders[order_id]
        after = order | {"refunded_cents": cents}
        return Preview(f"Refund ${cents / 100:,.2f} on {order_id}", order, after)

    @app.tool(risk_tier="high")
    def run_sql(query: str) -> str:
        """Run SQL."""
        return "Ran"

    @app.tool(risk_tier="critical")
    def announce(to: list[str], subject: str, body: str) -> str:
        """Mail customers."""
        return "Sent"

    app.agent("clerk", system="You work in a shop.", tools=[refund, run_sql, announce])
    return app


SETTINGS = {
    "hitl_public_url": SITE,
    "hitl_secret_key": "k" * 32,
}
MAIL_SHOP = Example(build, POLICY, "Refund A-100", refund(), settings=SETTINGS)
