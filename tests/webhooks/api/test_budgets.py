"""Granting, reading and revoking budgets through the API."""

import pytest

from hitl.engine.reviews.revoke_token import revoke_token
from hitl.jobs import Kind
from tests.support.api import refused
from tests.support.apps.api_shop import API_SHOP, POLICY
from tests.support.people import OPERATOR
from tests.support.system import System

BUDGET = 'budget = { of = "params.cents", per = "agent", calls = 9, total = 90000, within = "8h" }'
TERMS = {"calls": 2, "total": 20000, "within": "2h"}


@pytest.fixture
def system(database, tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(POLICY.replace('name = "large-refund"', f'name = "large-refund"\n{BUDGET}'))
    return System(database, path, API_SHOP)


def decide(system, caller, message="Refund 8000 cents", **terms):
    (approval_id,) = system.api_start(message)["pending_approvals"]
    body = {"decision": "APPROVED", "budget": TERMS | terms}
    return caller.post(f"/approvals/{approval_id}/decision", body)


def test_a_budget_is_granted_read_and_revoked_by_those_who_may(system):
    refused(decide(system, system.agent), 403, "wrong_role")
    refused(decide(system, system.ana, calls=10), 422, "invalid_budget")
    refused(decide(system, system.ana, "Forgive 8000 cents"), 422, "reason_required")
    refused(decide(system, system.reviewer("fay"), "Wire 200000 cents"), 422, "budget_not_allowed")
    path = f"/budgets/{decide(system, system.ana).json['budget_id']}"
    system.work()

    budget, fay = system.agent.read(path), system.reviewer("fay")
    shown = {name: budget[name] for name in ("status", "calls_used", "total_used", "each")}
    assert shown == {"status": "SPENT", "calls_used": 2, "total_used": 16000, "each": 8000}
    assert system.reviewer("ben").read("/budgets", status="spent")["items"] == [budget]
    assert system.admin.read("/budgets", status="ACTIVE")["items"] == []
    assert fay.read("/budgets")["items"] == []
    refused(fay.get(path), 404, "not_found")
    refused(fay.post(f"{path}/revoke"), 403, "not_a_reviewer")
    refused(system.agent.post(f"{path}/revoke"), 403, "wrong_role")

    revoked = system.reviewer("ben").post(f"{path}/revoke").json
    assert (revoked["status"], revoked["revoked_by"]) == ("REVOKED", "ben@example.com")
    assert system.admin.post(f"{path}/revoke").json == revoked


def test_revoking_a_granters_token_revokes_the_budget(system):
    path = f"/budgets/{decide(system, system.ana).json['budget_id']}"
    system.work()
    with system.database.transaction() as tx:
        revoke_token(tx, OPERATOR, system.ana.token)
    system.run_job(*system.jobs(Kind.BUDGET_CHECK))

    assert system.agent.read(path)["status"] == "REVOKED"
    assert system.api_start("Refund 7000 cents")["status"] == "PAUSED_FOR_APPROVAL"
    assert "ana@example.com granted it was revoked" in system.agent.read(path)["revoked_reason"]
