import pytest

from tests.support.api import BODIES, refused


@pytest.fixture
def parent(system):
    return system.api_start("Refund 10 cents", workflow_id="w")


def test_an_admin_forks_and_the_fork_asks_where_its_parent_did_not(system, parent):
    answer = system.admin.post(
        "/workflows/w/fork", {"checkpoint_id": 3, "input": "Refund 10 cents"}
    )

    assert answer.status_code == 202
    made = system.api_workflow(answer.json)
    assert made["forked_from"] == {"workflow_id": "w", "checkpoint_id": 3, "changed": ["input"]}
    assert (parent["status"], made["status"]) == ("COMPLETED", "PAUSED_FOR_APPROVAL")
    assert system.agent.read("/workflows", forked_from="w")["items"] == [made]
    assert system.agent.read(f"/workflows/{made['workflow_id']}/divergence")["shared"] == 4


def test_an_admins_token_with_an_address_makes_that_person_the_one_who_asked(system, parent):
    admin = system.caller("admin", email="Ana@example.com")
    body = {"checkpoint_id": 3, "input": "Refund 10 cents"}
    made = system.api_workflow(admin.post("/workflows/w/fork", body).json)

    assert "You forked" in refused(system.ana.decide(made), 403, "own_request")
    assert system.reviewer("ben").decide(made).json["status"] == "RESUMED"


def test_a_fork_and_its_parent_are_those_of_one_tenant(system, parent):
    agent, admin = (system.caller(role, tenant="acme") for role in ("agent", "admin"))
    system.api_start("Hello from Acme", agent, workflow_id="w")

    made = admin.post("/workflows/w/fork", {"checkpoint_id": 1}).json

    path = f"/workflows/{made['workflow_id']}/divergence"
    assert made["tenant"] == "acme" and "Refund" not in admin.get(path).text
    refused(system.admin.get(path), 404, "not_found")
    assert system.admin.read("/workflows", forked_from="w")["items"] == []


def test_what_cannot_be_forked_is_refused_and_leaves_nothing(system, parent):
    system.agent.post("/action-request", BODIES["request_action"])
    system.agent.post("/workflows", BODIES["start_workflow"] | {"workflow_id": "new"})
    trail = system.admin.read("/audit", limit=200)

    def forking(workflow_id="w", by=system.admin, **body):
        return by.post(f"/workflows/{workflow_id}/fork", {"checkpoint_id": 1} | body)

    assert "Its latest is 3" in refused(forking(checkpoint_id=4), 404, "not_found")
    assert "has not replied yet" in refused(forking("new"), 404, "not_found")
    assert "is external" in refused(forking("theirs"), 409, "conflict")
    for caller in (system.agent, system.ana):
        refused(forking(by=caller), 403, "wrong_role")
    for name, value in [("checkpoint_id", 0), ("input", " "), ("model", ""), ("prompt", "Hi")]:
        assert name in refused(forking(**{name: value}), 422, "invalid")
    assert system.admin.read("/audit", limit=200) == trail


def test_odd_text_in_a_prompt_or_a_message_is_kept(system, parent):
    odd = "a\0b\ud800"
    body = {"checkpoint_id": 3, "input": odd, "system": odd}

    made = system.api_workflow(system.admin.post("/workflows/w/fork", body).json)

    assert made["status"] == "COMPLETED" and made["output"].endswith("b\ufffd")
