import pytest

from tests.support.fakes.anthropic import reply, tool_use


@pytest.mark.quick
def test_a_new_worker_finishes_what_was_approved_while_none_ran(cluster, claude):
    claude.script(reply("Paying.", tool_use("pay", account="A-100", cents=8000)), reply("Done"))
    _, worker, _ = cluster.start_all()

    workflow_id = cluster.start_workflow()
    (approval_id,) = cluster.wait_for(workflow_id, "PAUSED_FOR_APPROVAL")["pending_approvals"]
    worker.kill("SIGTERM")
    assert worker.container.wait() == 0
    assert cluster.decide(approval_id).json()["status"] == "RESUMED"
    assert cluster.ledger() == []
    cluster.cold = True
    cluster.worker()

    assert cluster.wait_for(workflow_id, "COMPLETED")["output"] == "Done"
    assert [entry["params"] for entry in cluster.ledger()] == [{"account": "A-100", "cents": 8000}]
    assert claude.refused == []
