"""The app and the policy that the Slack tests use."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from hitl import App, NotExecuted
from hitl.testing import call
from tests.support.apps import Example

POLICY = """
rejection_reasons = ["Wrong amount", "Wrong customer"]

[groups.support]
members = ["ana@example.com", "ben@example.com"]
slack_channel = "C0SUPPORT"

[groups.managers]
members = ["mia@example.com"]
slack_channel = "C0MANAGERS"

[groups.finance]
members = ["fay@example.com", "gus@example.com", "hal@example.com"]
slack_channel = "C0FINANCE"

[defaults]
reviewers = "support"
escalate_to = "managers"

[[rules]]
name = "large-refund"
tool = "refund"
when = "params.cents > 100 && params.cents <= 100000"
reason = "Refunds over $1 need a second look"

[[rules]]
name = "huge-refund"
tool = "refund"
when = "params.cents > 100000"
reviewers = "finance"
quorum = 2

[[rules]]
name = "absurd-refund"
tool = "refund"
when = "params.cents > 9000000"
action = "deny"
reason = "Nobody spent that much"
"""


def build(ran):
    """Each tool that takes effect adds to `ran`."""
    app = App()

    @app.tool(risk_tier="medium")
    def refund(order_id: str, cents: Annotated[int, Field(gt=0)], note: str = "") -> str:
        """Refund part of an order."""
        if order_id == "closed":
            raise NotExecuted("The order is closed")
        ran.append((order_id, cents))
        if order_id == "flaky":
            raise ConnectionError("The bank hung up")
        return "Refunded"

    @app.tool(risk_tier="high")
    def ship(
        carrier: Literal["post", "courier"],
        kilos: float,
        insured: bool,
        items: list[str],
        label: str,
        floor: StrictInt | None = None,
    ) -> str:
        """Send a parcel.

        Args:
            kilos: With the box.
        """
        ran.append((carrier, kilos, insured, items, label, floor))
        return "Shipped"

    @app.tool(risk_tier="critical")
    def close_shop() -> str:
        """Close the shop for good."""
        ran.append("closed")
        return "Closed"

    app.agent("clerk", system="You work in a shop.", tools=[refund, ship, close_shop])
    return app


def refund(cents, order_id="A-100", **more):
    return call("refund", order_id=order_id, cents=cents, **more)


SLACK_SHOP = Example(build, POLICY, "Refund A-100", refund(8000))
