import pytest
import sqlalchemy as sa

from hitl import jobs
from hitl.channels.registry import ChannelDispatcher
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.settings import Settings
from hitl.store.database import DEFAULT_LEASE
from hitl.testing import say
from hitl.testing.harness import Harness
from tests.support.apps.mail_shop import refund, shop
from tests.support.fakes.webhook_receiver import SECRET, Receiver

POLICY = """
webhook = "URL/all"

[groups.support]
members = ["ana@example.com", "ben@example.com"]

[groups.managers]
members = ["mia@example.com"]

[groups.finance]
members = ["fay@example.com"]

[defaults]
reviewers = "support"
escalate_to = "managers"

[[rules]]
name = "large-refund"
tool = "refund"
when = "params.cents > 5000"
"""


class Sender:
    """The engine, with its jobs inline and its real channels."""

    def __init__(self, database, receiver, policy_path):
        self.database, self.receiver, self.policy_path = database, receiver, policy_path
        policy_path.write_text(POLICY.replace("URL", receiver.url))
        orders = {name: {"refunded_cents": 0} for name in ("A-100", "flaky")}
        self.engine = build_engine(database, shop(orders), Policies(policy_path), DEFAULT_LEASE)
        self.h = Harness(self.engine, channel=lambda job: self.channel(job))
        self.restart()

    def restart(self, secret=SECRET):
        self.channel = ChannelDispatcher(self.engine, Settings(hitl_webhook_secret=secret))

    def rewrite_policy(self, old, new):
        self.policy_path.write_text(self.policy_path.read_text().replace(old, new))
        self.engine.policies.refresh()

    def add_webhook(self, group, path):
        table = f"[groups.{group}]\n"
        self.rewrite_policy(table, f'{table}webhook = "{self.receiver.url}{path}"\n')

    def ask(self, reply=None):
        """Returns the approval's id."""
        replies = [reply or refund(), say("Done")]
        return self.h.start("clerk", "Refund A-100", replies=replies).pending_approvals[0]

    def chat(self):
        """Causes one event, `workflow.completed`."""
        return self.h.start("clerk", "Hello", replies=[say("Hello")])

    def rows(self, table):
        with self.database.transaction() as tx:
            return tx.all(sa.select(table))

    def failed_jobs(self):
        with self.database.transaction() as tx:
            return jobs.failed(tx)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def sender(database, receiver, tmp_path):
    return Sender(database, receiver, tmp_path / "policy.toml")
