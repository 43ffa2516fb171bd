import json
from pathlib import Path

from tests.support.fakes.anthropic import reply, tool_use


class Tripwires:
    """Serves `tripwires.py`, which must not be imported here: it wires whatever imports it."""

    def __init__(self, cluster):
        cluster.use_app(Path(__file__).with_name("tripwires.py"))
        self._folder = cluster.folder

    def arm(self, workflow_id, point=None, signal="SIGKILL"):
        armed = self._folder / "armed.new"
        armed.write_text(json.dumps({"workflow_id": workflow_id, "point": point, "signal": signal}))
        (self._folder / "tripped.txt").unlink(missing_ok=True)
        armed.replace(armed.with_suffix(".json"))

    def disarm(self):
        (self._folder / "armed.json").unlink()

    @property
    def tripped(self):
        return (self._folder / "tripped.txt").exists()

    @property
    def points_passed(self):
        return list(dict.fromkeys((self._folder / "trail.txt").read_text().splitlines()))


def pay_then_repeat_the_result(request):
    """A model that pays into the account that its user names."""
    first, *rest = request["messages"]
    if not rest:
        return reply(tool_use("pay", account=first["content"][0]["text"], cents=8000))
    return reply(rest[-1]["content"][0]["content"])


def payments(cluster, workflow_id):
    return sum(entry["workflow_id"] == workflow_id for entry in cluster.ledger())


def approve(cluster, workflow_id):
    (approval_id,) = cluster.wait_for(workflow_id, "PAUSED_FOR_APPROVAL")["pending_approvals"]
    cluster.decide(approval_id).raise_for_status()


def resolve(cluster, call, outcome):
    body = {"attempt": call["attempt"], "outcome": outcome, "reason": "As the ledger shows"}
    reviewer = cluster.api("reviewer", "ana@example.com")
    reviewer.post(f"/calls/{call['call_id']}/resolution", json=body).raise_for_status()
