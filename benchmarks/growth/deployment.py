"""`hitl web`, `hitl beat` and workers with their default settings, on servers of their own."""

import json
import secrets
import time
from contextlib import chdir, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path

import httpx2

from benchmarks.compare import ledger
from benchmarks.compare.pool import Pool
from benchmarks.compare.sender import poll
from benchmarks.compare.stage import ROOT, stage_on
from benchmarks.growth import script
from benchmarks.growth.script import Fate
from hitl.audit import SignIn
from hitl.audit.seals import unsealed_since
from hitl.embedded.servers import run_postgres
from hitl.identity import sessions
from hitl.policy import Policies
from hitl.reports.metrics.aggregator import uncounted_since
from hitl.store import schema
from tests.support.cluster import Cluster
from tests.support.fakes.anthropic import FakeAnthropic
from tests.support.fakes.slack import FakeSlack
from tests.support.waiting import wait_until

API = "/v1/agent"
PATIENCE_SECONDS = 1800


@contextmanager
def deployed(*, refund_seconds=0):
    with run_postgres(durable=True) as server, stage_on(server, "growth") as stage:
        yield Deployment(stage, refund_seconds)


class Deployment:
    """Its workers are `quick`, for `control` and `tools`, and `model`."""

    def __init__(self, stage, refund_seconds):
        self.stage, self.model_seconds, self.asked_at = stage, 0, []
        claude = stage.stack.enter_context(FakeAnthropic())
        claude.respond = partial(self._answer, claude)
        self.slack = stage.stack.enter_context(FakeSlack())
        self.slack.add_channel(script.CHANNEL)
        self._clicker = self.slack.add_user(script.REVIEWER)
        self.cluster = cluster = Cluster(
            stage.stack, stage.folder, stage.database_url, claude.env | self.slack.env
        )
        for setting in ("HITL_SWEEP_SECONDS", "HITL_LEASE_SECONDS", "WEB_CONCURRENCY"):
            del cluster.env[setting]
        cluster.env |= {
            "PYTHONPATH": str(ROOT),
            "HITL_SECRET_KEY": secrets.token_hex(32),
            "HITL_PUBLIC_URL": cluster.url,
            "REFUND_SECONDS": str(refund_seconds),
        }
        cluster.cold = True
        cluster.use_app(Path(__file__).with_name("app.py"))
        (policy := stage.folder / "policy.toml").write_text(script.POLICY)
        self.policies = Policies(policy)
        schema.migrate(cluster.database)
        self.web, self.beat = cluster.web(), cluster.beat()
        self.quick, self.model = (cluster.worker(q, None) for q in ("control,tools", "model"))
        for node in cluster.nodes:
            node.container.ready()
        self._http = stage.stack.enter_context(
            httpx2.Client(base_url=cluster.url, timeout=120, trust_env=False)
        )
        with chdir(stage.folder):
            self.refunds = ledger.Reader()
        self.bearer, self.cookie = cache(self._bearer), cache(self._cookie)
        self._serials = count()

    def value(self, query, **bound):
        return self.cluster.sql(query, **bound)[0][0]

    def count(self, rows, **bound):
        return self.value(f"SELECT count(*) FROM {rows}", **bound)

    def get(self, path, headers):
        return self._http.get(path, headers=headers).raise_for_status()

    def start(self, turns=1, fate=Fate.APPROVED, tenant="default"):
        """Returns the workflow's id."""
        body = {"agent": "support", "input": script.opening(next(self._serials), turns, fate)}
        headers = self.bearer("agent", tenant=tenant)
        answer = self._http.post(f"{API}/workflows", json=body, headers=headers)
        return answer.raise_for_status().json()["workflow_id"]

    def decide(self, approval, decision="APPROVED", tenant="default"):
        """Returns when it was sent."""
        path = f"{API}/approvals/{approval.review_id}/decision"
        headers = self.bearer("reviewer", script.REVIEWER, tenant)
        return self._send(path, json={"decision": decision}, headers=headers)

    def click(self, card):
        """Returns when it was sent."""
        body, headers = self.slack.click(card, "Approve", self._clicker)
        return self._send("/slack/interactions", content=body, headers=headers)

    def seconds_to_tool(self, approval, sent_at):
        began = poll(lambda: self.refunds.began().get(approval.workflow_id), "the tool", 0.02)
        return began - sent_at

    def approvals_of(self, workflow_ids):
        """Waits until each has one."""

        def all_paused():
            rows = self.cluster.sql(
                "SELECT workflow_id, review_id, created_at FROM hitl.approvals"
                " WHERE workflow_id = ANY(:ids)",
                ids=workflow_ids,
            )
            return len(rows) == len(workflow_ids) and rows

        return wait_until(all_paused, PATIENCE_SECONDS, "every workflow to pause")

    def originals(self, number, **how):
        """The ids of new workflows, once they wait for approval."""
        workflow_ids = [self.start(**how) for _ in range(number)]
        self.approvals_of(workflow_ids)
        self.settle()
        return workflow_ids

    def settle(self):
        """Waits until only timers are left to do."""
        busy = "hitl.jobs WHERE kind <> 'timer'"
        wait_until(lambda: not self.count(busy), PATIENCE_SECONDS, "every job to finish")

    def await_beat(self):
        """Waits until every audit event is sealed and counted."""

        def caught_up():
            with self.cluster.database.snapshot() as tx:
                return not (unsealed_since(tx) or uncounted_since(tx))

        wait_until(caught_up, PATIENCE_SECONDS, "beat to seal and count every event")

    def _send(self, path, **request):
        sent_at = time.time()
        self._http.post(path, **request).raise_for_status()
        return sent_at

    def _answer(self, claude, request):
        self.asked_at.append(time.monotonic())
        claude.requests.clear()  # Of long conversations, they would fill the memory.
        time.sleep(self.model_seconds)
        return script.answer(request)

    def _bearer(self, role, email=None, tenant="default"):
        return {"Authorization": f"Bearer {self.cluster.token(role, email, tenant)}"}

    def _cookie(self, email):
        with self.cluster.database.transaction() as tx:
            secret = sessions.start(tx, self.policies, sessions.SignedInUser(email, SignIn(tx.now)))
        return {"Cookie": f"hitl_session={secret}"}


class CardedPool:
    """Copies of a workflow whose approval has a card in Slack."""

    def __init__(self, deployment):
        self._deployment = deployment
        originals = deployment.originals(1, fate=Fate.CLICKED)
        self._pool = Pool(deployment.cluster.database, originals)
        self._card = deepcopy(deployment.slack.posted[-1])

    def add(self):
        """Returns an approval and its card."""
        (approval,) = self._pool.add(1)
        post = "SELECT ts FROM hitl.slack_posts WHERE review_id = :id"
        original = self._card.buttons["Approve"]["value"]
        blocks = json.loads(json.dumps(self._card.blocks).replace(original, approval.review_id))
        ts = self._deployment.value(post, id=approval.review_id)
        card = replace(self._card, ts=ts, blocks=blocks, earlier=[])
        self._deployment.slack.posted.append(card)
        return approval, card
