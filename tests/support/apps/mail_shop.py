"""The engine with its jobs inline, a real SMTP server, and the web application."""

import re
from urllib.parse import urlsplit

import sqlalchemy as sa

from hitl import App, Preview
from hitl.channels.registry import ChannelDispatcher
from hitl.identity import review_links
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.settings import Settings
from hitl.store.database import DEFAULT_LEASE
from hitl.testing import call, say
from hitl.testing.harness import Harness
from hitl_webhooks.app import create_app

ANA, BEN, CAT, FAY, MIA, ZOE = (f"{n}@example.com" for n in "ana ben cat fay mia zoe".split())  # noqa: SIM905
SITE = "http://hitl.test"

POLICY = """
admins = ["zoe@example.com"]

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


def shop(orders):
    app = App()

    @app.tool(risk_tier="medium", sensitive=["card"])
    def refund(order_id: str, cents: int, note: str = "", card: str = "") -> str:
        """Refund part of an order."""
        if order_id == "flaky":
            raise ConnectionError("The bank hung up")
        return "Refunded"

    @refund.preview
    def _(order_id, cents, note, card):
        order = orders[order_id]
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


class Office:
    def __init__(self, database, smtp, policy_path, **changes):
        self.database, self.smtp, self.policy_path = database, smtp, policy_path
        self.orders = {
            name: {"payee": "Jo Bloggs", "refunded_cents": 0} for name in ("A-100", "flaky")
        }
        self.engine = build_engine(
            database, shop(self.orders), Policies(policy_path), DEFAULT_LEASE
        )
        self.h = Harness(self.engine, channel=lambda job: self.channel(job))
        self.restart(**changes)

    def restart(self, **changes):
        usual = {
            "smtp_url": self.smtp.url,
            "hitl_mail_from": "Approvals <hitl@example.com>",
            "hitl_public_url": SITE,
            "hitl_secret_key": "k" * 32,
        }
        self.settings = Settings(**usual | changes)
        self.channel = ChannelDispatcher(self.engine, self.settings)

    def browser(self):
        """With no cookies yet, at a web process of its own."""
        return create_app(self.settings, self.engine).test_client()

    def ask(self, *replies, request="Refund A-100", **options):
        """Returns the first approval's id."""
        replies = [*(replies or [refund()]), say("Done")]
        return self.h.start("clerk", request, replies=replies, **options).pending_approvals[0]

    def rewrite_policy(self, old, new):
        self.policy_path.write_text(self.policy_path.read_text().replace(old, new))
        self.engine.policies.refresh()

    def link(self, token):
        with self.database.transaction() as tx:
            return review_links.read(tx, token)

    def rows(self, table):
        with self.database.transaction() as tx:
            return tx.all(sa.select(table))

    def recipients(self):
        return sorted(each for mail in self.smtp.mails for each in mail.recipients)


def token_in(mail):
    (token,) = set(re.findall(rf"{SITE}/m/([\w.-]+)", mail.text))
    return token


def path_of(url):
    return urlsplit(url)._replace(scheme="", netloc="").geturl()


def submit(browser, page, action, headers=None, **fields):
    """Posts to `action` with the CSRF token of `page`."""
    token = re.search(r'name="csrf_token" value="([^"]+)"', browser.get(page).text)[1]
    return browser.post(action, data={"csrf_token": token, **fields}, headers=headers)
