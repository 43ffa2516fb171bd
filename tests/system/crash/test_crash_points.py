"""SIGKILL at every point between a Slack click and the model's next reply.

One workflow is sacrificed at each point. The lease is long, so each stays as its crash left it
until the database's clock is moved on, and then all recover together.
"""

from datetime import timedelta

import httpx2

from hitl.runtime.registry import job_queues
from hitl.testing.harness import Clock
from tests.support.waiting import wait_until
from tests.system.crash.support import Tripwires, pay_then_repeat_the_result, payments, resolve

LEASE = timedelta(minutes=30)
CHANNELS = [f"C0DESK{n}" for n in range(30)]  # Each takes one card a second.

LANDMARKS = {
    "click: before commit 1",
    "click: after publish 1",
    "card: after Slack request 1",
    "run_call: after commit 1",
    "run_call: before effect 1",
    "run_call: after effect 1",
    "run_call: after publish 1",
    "ask_model: before model request 1",
    "ask_model: after model request 1",
}
_JOBS_DUE = """
    SELECT count(*) FROM hitl.jobs j LEFT JOIN hitl.clicks c ON c.click_id = j.key
    WHERE j.kind = 'slack_post'
        OR j.kind <> 'timer' AND coalesce(c.review_id, j.key) = ANY(:approvals)
"""


def test_a_worker_killed_at_any_point_pays_once_and_loses_nothing(cluster, claude, slack, subtests):
    claude.respond = pay_then_repeat_the_result
    bank = Bank(cluster, slack)
    bank.approve_and_crash(*bank.paused_workflows(1), point=None)
    points = bank.wires.points_passed
    assert set(points) >= LANDMARKS

    victims = dict(zip(points, bank.paused_workflows(len(points)), strict=True))
    missed = {point for point in points if not bank.approve_and_crash(victims[point], point)}
    print(f"Killed at {len(points) - len(missed)} points:", *points, f"{missed=}", sep="\n")
    # Whether a card needs one more update, and so one more publish, depends on who is quicker.
    assert all("publish" in point or point.startswith("card") for point in missed)
    assert not missed & LANDMARKS
    bank.recover(cut_short=sum(map(is_between_started_and_result, points)))

    for point, workflow_id in victims.items():
        with subtests.test(point):
            workflow = cluster.wait_for(workflow_id, "COMPLETED")
            (call,) = workflow["calls"]
            assert payments(cluster, workflow_id) == 1
            assert call["status"] == "SUCCEEDED"
            assert (workflow_id in bank.resolved) == is_between_started_and_result(point)
            assert call["attempt"] == 1 + (bank.resolved.get(workflow_id) == "RETRY")
            assert workflow["checkpoint_id"] == 3
            assert not bank.card(workflow_id).buttons
    assert claude.refused == []


def is_between_started_and_result(point):
    kind, place = point.split(": ")
    return kind == "run_call" and (
        "effect" in place or place in ("after commit 1", "before commit 2")
    )


class Bank:
    def __init__(self, cluster, slack):
        self.cluster, self.slack = cluster, slack
        self.wires = Tripwires(cluster)
        self.ana = slack.add_user("ana@example.com")
        self.approvals, self.resolved = {}, {}
        (cluster.folder / "policy.toml").write_text(_policy())
        for channel in CHANNELS:
            slack.add_channel(channel)
        cluster.env |= slack.env | {"HITL_LEASE_SECONDS": str(LEASE.total_seconds())}
        self.workers = {queue: cluster.worker(queue, 1) for queue in ("control", "tools", "model")}
        for node in (cluster.web(), cluster.beat(), *self.workers.values()):
            node.ready()

    def paused_workflows(self, count):
        started = [self.cluster.start_workflow(CHANNELS[n % len(CHANNELS)]) for n in range(count)]
        for workflow_id in started:
            workflow = self.cluster.wait_for(workflow_id, "PAUSED_FOR_APPROVAL")
            (self.approvals[workflow_id],) = workflow["pending_approvals"]
        wait_until(lambda: self._cards_are_current(started), 60)
        return started

    def card(self, workflow_id):
        approval_id = self.approvals[workflow_id]
        return next(
            m for m in self.slack.posted if approval_id in str((m.earlier or [m])[0].blocks)
        )

    def approve_and_crash(self, workflow_id, point):
        """Says whether the point was reached."""
        self.wires.arm(workflow_id, point)
        body, headers = self.slack.click(self.card(workflow_id), "Approve", self.ana)
        url = f"{self.cluster.url}/slack/interactions"
        httpx2.post(url, content=body, headers=headers, trust_env=False).raise_for_status()
        wait_until(lambda: self.wires.tripped or self._is_over(workflow_id), 60, what=point)
        self.wires.disarm()
        if not self.wires.tripped:
            return False
        worker = self.workers[job_queues()[point.partition(":")[0]]].container
        assert worker.wait() == -9
        worker.restart()
        worker.ready()
        return True

    def recover(self, cut_short):
        """Lets the leases lapse, and answers truthfully whatever people are then asked."""
        started = "SELECT workflow_id FROM hitl.calls WHERE status = 'STARTED'"
        wait_until(
            lambda: len(self.cluster.sql(started)) <= cut_short, what="the survivors' results"
        )
        clock = Clock(self.cluster.database)
        clock.move_to(clock.now() + LEASE + timedelta(minutes=3))

        def tend():
            for call in self.cluster.api().get("/calls?status=UNKNOWN").json()["items"]:
                workflow_id = call["workflow_id"]
                outcome = "SUCCEEDED" if payments(self.cluster, workflow_id) else "RETRY"
                self.resolved[workflow_id] = outcome
                resolve(self.cluster, call, outcome)
            unfinished = "SELECT 1 FROM hitl.workflows WHERE status <> 'COMPLETED'"
            return not self.cluster.sql(unfinished) and self._cards_are_current(self.approvals)

        wait_until(tend, 90, what="every workflow to recover")

    def _is_over(self, workflow_id):
        status = "SELECT status FROM hitl.workflows WHERE workflow_id = :id"
        is_completed = self.cluster.sql(status, id=workflow_id) == [("COMPLETED",)]
        return is_completed and self._cards_are_current([workflow_id])

    def _cards_are_current(self, workflow_ids):
        approvals = [self.approvals[each] for each in workflow_ids]
        return self.cluster.sql(_JOBS_DUE, approvals=approvals) == [(0,)]


def _policy():
    desks = (
        f"[groups.{desk}]\nmembers = ['ana@example.com']\nslack_channel = '{desk}'\n"
        f"[[rules]]\nname = '{desk}'\ntool = 'pay'\nwhen = 'params.account == \"{desk}\"'\n"
        f"reviewers = '{desk}'\nreason = 'Its desk'\n"
        for desk in CHANNELS
    )
    return f"[defaults]\nreviewers = '{CHANNELS[0]}'\nremind_after = '3h'\n{''.join(desks)}"
