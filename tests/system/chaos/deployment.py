"""Everything that runs: the stores, hitl's processes, and stand-ins for Claude and Slack."""

import itertools
from collections import deque
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg2

from hitl.embedded.servers import run_postgres
from hitl.store import schema
from hitl.store.database import Database
from tests.support.cluster import Cluster
from tests.support.fakes.anthropic import FakeAnthropic, reply, tool_use
from tests.support.fakes.slack import FakeSlack
from tests.system.chaos.plan import CHANNELS, REVIEWERS, policy

LEASE, SWEEP = 5, 1
WORKERS = ("worker-a", "worker-b")
DATABASE = "shop"
_SLOTS = 4


class World:
    def __init__(self, stack, folder, orders):
        self.orders = orders
        # A crash of the server loses nothing that was written, whether or not it was synced.
        self.postgres = stack.enter_context(run_postgres(durable=False))
        self.administer(f"CREATE DATABASE {DATABASE}")
        self.database_url = f"{self.postgres.url.rpartition('/')[0]}/{DATABASE}"
        with closing(Database(self.database_url)) as database:
            schema.migrate(database)
        self.claude = stack.enter_context(FakeAnthropic())
        self.claude.respond = self._respond
        self.claude.requests, self.claude.sent = deque(maxlen=1), deque(maxlen=1)
        self.model_error = None
        self.told = {}  # by order: the last tool result that the model was sent
        self.slack = stack.enter_context(FakeSlack(one_post_a_second=True))
        self.slack_users = {email: self.slack.add_user(email) for email in REVIEWERS}
        for channel in CHANNELS.values():
            self.slack.add_channel(channel)
        timing = {"HITL_LEASE_SECONDS": str(LEASE), "HITL_SWEEP_SECONDS": str(SWEEP)}
        env = self.claude.env | self.slack.env | timing
        self.cluster = Cluster(stack, folder, self.database_url, env)
        self.cluster.use_app(Path(__file__).with_name("shop.py"))
        (folder / "policy.toml").write_text(policy())
        self.processes, self.lives = {}, {}
        self.losses = []
        self._births = itertools.count()

    def administer(self, *statements):
        with closing(psycopg2.connect(self.postgres.url)) as connection:
            connection.autocommit = True
            for statement in statements:
                connection.cursor().execute(statement)

    def start(self, role):
        """Each life of a worker has a name of its own, with which it signs the ledger."""
        self.lives[role] = self.cluster.env["WORKER"] = f"{role}.{next(self._births)}"
        starters = {"web": self.cluster.web, "beat": self.cluster.beat}
        node = starters[role]() if role in starters else self.cluster.worker(concurrency=_SLOTS)
        self.processes[role] = node.container
        return node.container

    def _respond(self, request):
        if self.model_error:
            return self.model_error
        first, *rest = request["messages"]
        orders, done = self.orders[first["content"][0]["text"]], len(rest) // 2
        if done:
            self.told[orders[done - 1].name] = rest[-1]["content"][0]
        if done == len(orders):
            return reply("Done")
        return reply("On it.", tool_use(orders[done].tool, **orders[done].params))


@contextmanager
def running_world(folder, orders):
    with ExitStack() as stack:
        world = World(stack, folder, orders)
        for process in [world.start(role) for role in ("web", "beat", *WORKERS)]:
            process.ready()
        yield world
