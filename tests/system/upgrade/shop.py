"""The deployment that is upgraded. Both the first release and today's code import this file."""

from hitl import App
from hitl.channels.registry import ChannelDispatcher
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.settings import Settings
from hitl.store.database import DEFAULT_LEASE
from hitl.testing.harness import Harness
from hitl_webhooks.app import create_app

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


class Shop:
    """The engine with its jobs inline, and the web application, on fake Slack and mail servers."""

    def __init__(self, database, slack, smtp, policy_path, now):
        self.effects = []
        slack.add_channel("C0SUPPORT")
        settings = Settings(
            **{name.lower(): value for name, value in slack.env.items()},
            smtp_url=smtp.url,
            hitl_mail_from="hitl@example.com",
            hitl_public_url="http://hitl.test",
            hitl_secret_key=SECRET_KEY,
        )
        policy_path.write_text(POLICY)
        engine = build_engine(database, build(self.effects), Policies(policy_path), DEFAULT_LEASE)
        self.h = Harness(engine, channel=ChannelDispatcher(engine, settings))
        self.model = self.h._script
        self.h._clock.move_to(now)
        self.web = create_app(settings, engine).test_client()

    def work(self):
        self.h.advance("3s")

    def api(self, token, path, body=None):
        """Sends a GET, or a POST if there is a body, and then runs the jobs that are due."""
        answer = self.web.open(
            f"/v1/agent/{path}",
            method="GET" if body is None else "POST",
            json=body,
            headers={"Authorization": f"Bearer {token}"},
        )
        self.work()
        return answer
