"""Steps that several tests take on a cluster."""

from contextlib import suppress

import psutil

from tests.support.cluster import APPS
from tests.support.fakes.anthropic import reply, tool_use
from tests.support.waiting import wait_until


def use_hazards(cluster, claude):
    """The model calls the tool that its user names, then repeats the result."""

    def respond(request):
        first, *rest = request["messages"]
        if rest:
            return reply(rest[-1]["content"][0]["content"])
        return reply(tool_use(first["content"][0]["text"]))

    claude.respond = respond
    cluster.use_app(APPS / "hazards.py")
    policy = "[groups.support]\nmembers = ['ana@example.com']\n[defaults]\nreviewers = 'support'"
    (cluster.folder / "policy.toml").write_text(policy)


def run_tool(cluster, name):
    return cluster.start_workflow(name, agent="daredevil")


def noted(cluster, workflow_id, what):
    ledger = cluster.ledger()
    return [each for each in ledger if (each["workflow_id"], each["what"]) == (workflow_id, what)]


def wait_for_note(cluster, workflow_id, what):
    return wait_until(lambda: noted(cluster, workflow_id, what), 60, what=f"the note {what!r}")[0]


def tell(cluster, workflow_id):
    (cluster.folder / workflow_id).touch()


def living(pids):
    def is_alive(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    return [pid for pid in pids if is_alive(pid)]


def pay_then_finish(request):
    """For the bank: a payment that needs approval."""
    is_first = len(request["messages"]) == 1
    return reply(tool_use("pay", account="A-100", cents=8000) if is_first else "Done")


def paused(cluster):
    """A new workflow of the bank, and the approval that it waits for."""
    workflow_id = cluster.start_workflow()
    (approval_id,) = cluster.wait_for(workflow_id, "PAUSED_FOR_APPROVAL")["pending_approvals"]
    return workflow_id, approval_id


def assert_paid_once(cluster, workflow_id):
    cluster.wait_for(workflow_id, "COMPLETED")
    assert [each["workflow_id"] for each in cluster.ledger()].count(workflow_id) == 1
