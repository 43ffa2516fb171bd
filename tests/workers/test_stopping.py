"""An orderly stop leaves no call unknown, no work waiting for a lease, and no process behind."""

import json
import os
import signal

import pytest

from tests.support.cluster_steps import living, run_tool, tell, use_hazards, wait_for_note
from tests.support.fakes.anthropic import Held, reply
from tests.support.waiting import wait_until

WAYS = {
    "TERM to the process": lambda worker: os.kill(worker.pid, signal.SIGTERM),
    "TERM to its group": lambda worker: worker.kill("SIGTERM"),
    "TERM to every process": lambda worker: [each.terminate() for each in worker.family()],
    "Ctrl-C": lambda worker: worker.kill("SIGINT"),
}


@pytest.fixture(scope="module")
def shared(module_cluster, module_claude):
    use_hazards(module_cluster, module_claude)
    module_cluster.env["HITL_LEASE_SECONDS"] = "600"
    for node in (module_cluster.worker("control,model"), module_cluster.web()):
        node.ready()
    return module_cluster


def busy_worker(cluster):
    worker = cluster.worker("tools").container
    workflow_id = run_tool(cluster, "wait_to_be_told")
    wait_for_note(cluster, workflow_id, "began")
    return worker, workflow_id


@pytest.mark.parametrize("way", WAYS)
def test_a_running_tool_finishes_before_its_worker_exits(shared, way):
    worker, workflow_id = busy_worker(shared)
    family = [each.pid for each in worker.family()]

    WAYS[way](worker)
    wait_until(lambda: "worker.stopping" in worker.logs())
    assert worker.status == "running"
    tell(shared, workflow_id)

    assert worker.wait() == 0
    assert shared.wait_for(workflow_id, "COMPLETED")["output"] == "told"
    wait_until(lambda: not living(family))
    assert {json.loads(line)["level"] for line in worker.logs().splitlines()} == {"info"}


def test_a_second_ctrl_c_does_not_wait_for_the_tool(shared):
    worker, _ = busy_worker(shared)
    family = [each.pid for each in worker.family()]

    worker.kill("SIGINT")
    wait_until(lambda: "worker.stopping" in worker.logs())
    worker.kill("SIGINT")

    assert worker.wait() == -signal.SIGINT
    wait_until(lambda: not living(family))


def test_a_slow_model_request_is_handed_back_and_not_counted_as_a_failure(cluster, claude):
    slow = Held(reply("Too late"))
    claude.script(slow, reply("Done"))
    old = cluster.worker("model").container
    cluster.web().ready()
    workflow_id = cluster.start_workflow()
    slow.wait_for_request()

    old.kill("SIGTERM")
    assert old.wait() == 0
    assert cluster.sql("SELECT leased_until, failures FROM hitl.jobs") == [(None, 0)]
    assert cluster.sql("SELECT * FROM hitl.heartbeats WHERE duty = 'model'") == []

    cluster.worker("model")  # No beat runs, so it is the old worker that rang.
    assert cluster.wait_for(workflow_id, "COMPLETED")["output"] == "Done"


def test_a_tool_outlasts_both_redis_and_a_stop(cluster, claude):
    use_hazards(cluster, claude)
    cluster.worker("model")
    cluster.web().ready()
    worker, workflow_id = busy_worker(cluster)

    cluster.redis.stop(immediate=True)
    wait_until(lambda: "Cannot connect" in worker.logs())
    worker.kill("SIGTERM")
    wait_until(lambda: "worker.stopping" in worker.logs())
    tell(cluster, workflow_id)

    assert worker.wait() == 0
    assert cluster.workflow(workflow_id)["calls"][0]["status"] == "SUCCEEDED"


def test_a_worker_that_loses_a_pool_exits_for_its_supervisor_to_replace(cluster):
    worker = cluster.worker("control,model").container
    worker.ready()

    worker.family()[1].kill()

    assert worker.wait() == 1
    assert "worker.pool_lost" in worker.logs()
