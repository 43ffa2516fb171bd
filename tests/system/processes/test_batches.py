from tests.support.cluster import APPS
from tests.support.cluster_steps import assert_paid_once, pay_then_finish
from tests.support.fakes.anthropic import Held
from tests.support.waiting import wait_until


def test_a_worker_killed_while_submitting_loses_no_turn_and_applies_none_twice(cluster, claude):
    bank = (APPS / "ledger.py").read_text()
    (cluster.folder / "app.py").write_text(bank.replace("pay])", "pay], batch=True)"))
    cluster.env["HITL_LEASE_SECONDS"] = "1"
    claude.respond = pay_then_finish
    claude.batch_faults.append(submitting := Held(None))
    _, worker, _ = cluster.start_all()
    workflow_id = cluster.start_workflow()

    submitting.wait_for_request()
    worker.container.teardown()
    submitting.release()
    cluster.worker()
    wait_until(lambda: len(claude.batches) == 2, 60, what="the turn to be sent again")
    for batch in claude.batches:
        claude.end(batch)
    paused = cluster.wait_for(workflow_id, "PAUSED_FOR_APPROVAL")
    cluster.decide(*paused["pending_approvals"])
    claude.end(wait_until(lambda: claude.batches[2:], what="the second turn's batch")[0])

    assert_paid_once(cluster, workflow_id)
    assert (len(paused["calls"]), claude.batches[0].looks, claude.refused) == (1, 0, [])
