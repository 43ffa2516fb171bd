"""A worker stops for longer than its lease, as under a VM pause, and then carries on."""

from tests.support.fakes.anthropic import Held, reply, tool_use
from tests.support.waiting import wait_until
from tests.system.crash.support import Tripwires, approve, pay_then_repeat_the_result, payments


def test_a_woken_worker_cannot_write_over_the_one_that_took_its_job(cluster, claude):
    stale = Held(reply(tool_use("pay", account="stale", cents=9000)))
    fresh = Held(reply(tool_use("pay", account="fresh", cents=9000)))
    claude.script(stale, fresh)
    sleeper = cluster.worker("model")
    for node in (cluster.web(), cluster.beat(), sleeper):
        node.ready()
    workflow_id = cluster.start_workflow()
    stale.wait_for_request()
    sleeper.kill("SIGSTOP")
    cluster.worker("model")
    fresh.wait_for_request()

    stale.release()
    sleeper.kill("SIGCONT")
    wait_until(lambda: "job.withdrawn" in sleeper.logs() or "checkpoint" in sleeper.logs())
    assert cluster.workflow(workflow_id)["calls"] == []
    fresh.release()

    (call,) = cluster.wait_for(workflow_id, "PAUSED_FOR_APPROVAL")["calls"]
    assert call["params"]["account"] == "fresh"


def freeze_at(cluster, claude, point):
    """Returns the workflow and the frozen worker, once the call has been given up on."""
    claude.respond = pay_then_repeat_the_result
    wires = Tripwires(cluster)
    cluster.env |= {"PAY_TIMEOUT": "3", "HITL_LEASE_SECONDS": "2"}
    _, worker, _ = cluster.start_all()
    workflow_id = cluster.start_workflow()
    wires.arm(workflow_id, point, "SIGSTOP")
    approve(cluster, workflow_id)
    cluster.wait_for(workflow_id, "PAUSED_FOR_RESOLUTION")
    return workflow_id, worker


def test_a_worker_that_wakes_after_the_deadline_does_not_start_the_tool(cluster, claude):
    workflow_id, worker = freeze_at(cluster, claude, "run_call: after commit 1")
    worker.kill("SIGCONT")

    assert "deadline passed" in cluster.wait_for(workflow_id, "COMPLETED")["output"]
    assert payments(cluster, workflow_id) == 0


def test_a_result_that_a_frozen_worker_held_settles_its_call_late(cluster, claude):
    workflow_id, worker = freeze_at(cluster, claude, "run_call: after effect 1")
    worker.kill("SIGCONT")

    assert cluster.wait_for(workflow_id, "COMPLETED")["output"] == '{"paid":8000}'
    assert payments(cluster, workflow_id) == 1
