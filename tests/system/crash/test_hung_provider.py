from datetime import timedelta

from hitl.testing.harness import Clock
from tests.support.cluster_steps import living, noted, run_tool, use_hazards, wait_for_note
from tests.support.waiting import wait_until
from tests.system.crash.support import resolve


def test_a_payment_made_as_its_worker_is_killed_goes_to_a_person_and_is_not_repeated(
    cluster, claude
):
    use_hazards(cluster, claude)
    _, worker, _ = cluster.start_all()
    workflow_id = run_tool(cluster, "pay_and_hang")
    pids = wait_for_note(cluster, workflow_id, "effect")["pids"]

    worker.kill()
    wait_until(lambda: not living(pids), what="the tool to die with its worker")
    cluster.worker().ready()
    clock = Clock(cluster.database)
    clock.move_to(clock.now() + timedelta(minutes=3))

    (call,) = cluster.wait_for(workflow_id, "PAUSED_FOR_RESOLUTION")["calls"]
    assert (call["status"], call["attempt"]) == ("UNKNOWN", 1)
    assert "worker was lost" in call["reason"]
    resolve(cluster, call, "SUCCEEDED")
    assert "confirmed that it happened" in cluster.wait_for(workflow_id, "COMPLETED")["output"]
    assert len(noted(cluster, workflow_id, "effect")) == 1
