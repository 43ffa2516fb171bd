from tests.support.api import refused
from tests.support.apps.gate_only import POLICY
from tests.support.cli import Cli


def test_the_commands_know_that_the_agent_runs_elsewhere(gateway, outsider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gateway.change_policy(f'admins = ["ana@example.com"]\n{POLICY}')
    hitl = Cli(gateway.env | {"HITL_TOKEN": gateway.ana.token})

    rejected = hitl("approvals", "reject", outsider.suspended(params={"n": 1})["approval_id"])
    assert "runs elsewhere, and has no call open" in rejected
    # It would outlast the test's time limit if it waited for a claim.
    approved = hitl("approvals", "approve", outsider.suspended()["approval_id"], "--wait", 3600)
    assert "It is for it to claim its call" in approved
    shown = hitl("workflows", "show", "wf-90124")
    assert '{"n": 1}' in shown
    assert not any("doctor" in each or " send " in each for each in (rejected, approved, shown))
    assert "has no checkpoints" in hitl("workflows", "checkpoints", "wf-90124")


def test_a_route_without_its_prefix_is_told_of_it(gateway):
    answer = gateway.flask.test_client().post("/action-request", json={})
    assert "/v1/agent" in refused(answer, 404, "not_found")
