from datetime import timedelta

import pytest

from hitl.testing.harness import Clock
from tests.support.waiting import wait_until
from tests.system.crash.proxy import proxy_for
from tests.system.crash.support import approve, pay_then_repeat_the_result, payments, resolve


@pytest.fixture
def proxy(cluster, claude, database_url):
    """Between the worker and the database."""
    claude.respond = pay_then_repeat_the_result
    others = cluster.web(), cluster.beat()
    with proxy_for(database_url) as running:
        cluster.env["DATABASE_URL"] = running.url
        for node in (cluster.worker(concurrency=1), *others):
            node.ready()
        yield running


def test_a_worker_that_did_not_hear_started_commit_does_not_run_the_tool(cluster, proxy):
    workflow_id = cluster.start_workflow()
    proxy.hang_up_after_the_commit_of("call.started")
    approve(cluster, workflow_id)
    wait_until(lambda: "call.not_launched" in cluster.logs())
    assert cluster.workflow(workflow_id)["calls"][0]["status"] == "STARTED"

    clock = Clock(cluster.database)
    clock.move_to(clock.now() + timedelta(minutes=1))
    (call,) = cluster.wait_for(workflow_id, "PAUSED_FOR_RESOLUTION")["calls"]
    assert payments(cluster, workflow_id) == 0

    resolve(cluster, call, "RETRY")
    assert cluster.wait_for(workflow_id, "COMPLETED")["calls"][0]["attempt"] == 2
    assert payments(cluster, workflow_id) == 1


def test_a_result_or_a_reply_whose_commit_went_unheard_counts_once(cluster, claude, proxy):
    for event in ("call.succeeded", "approval.requested", "workflow.completed"):
        proxy.hang_up_after_the_commit_of(event)
        workflow_id = cluster.start_workflow()
        approve(cluster, workflow_id)

        workflow = cluster.wait_for(workflow_id, "COMPLETED")
        assert proxy.marker is None
        assert (workflow["output"], workflow["checkpoint_id"]) == ('{"paid":8000}', 3)
        assert payments(cluster, workflow_id) == 1
    assert cluster.sql("SELECT * FROM hitl.alerts") == []
