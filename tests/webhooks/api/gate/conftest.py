import pytest

MIGRATION = {
    "workflow_id": "wf-90124",
    "tool": "execute_database_migration",
    "params": {"migration_sql": "ALTER TABLE users ADD COLUMN phone VARCHAR(20);"},
}


class Outsider:
    """An agent that runs elsewhere, and speaks plain HTTP."""

    def __init__(self, gateway):
        self.gateway, self.api = gateway, gateway.agent

    def ask(self, **body):
        return self.api.post("/action-request", MIGRATION | body)

    def suspended(self, **body):
        answer = self.ask(**body)
        assert answer.status_code == 202, answer.text
        return answer.json

    def approved(self, **body):
        asked = self.suspended(**body)
        self.gateway.api_decide(asked["approval_id"])
        return asked

    def started(self, **body):
        asked = self.approved(**body)
        assert self.claim(asked).status_code == 200
        return asked

    def claim(self, asked, **body):
        return self.api.post(f"/calls/{asked['call_id']}/claim", body)

    def report(self, asked, outcome="SUCCEEDED", attempt=1, **more):
        body = {"attempt": attempt, "outcome": outcome, **more}
        return self.api.post(f"/calls/{asked['call_id']}/result", body)

    def call(self, asked):
        return self.api.read(f"/calls/{asked['call_id']}")

    def edit(self, asked, **params):
        path = f"/approvals/{asked['approval_id']}/decision"
        return self.gateway.ana.post(path, {"decision": "EDITED", "params": params})

    def status(self):
        return self.api.read("/workflows/wf-90124")["status"]

    def events(self):
        return self.gateway.admin.read("/audit", workflow_id="wf-90124", limit=200)["items"]


@pytest.fixture
def outsider(gateway):
    return Outsider(gateway)
