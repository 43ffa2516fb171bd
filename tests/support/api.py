"""The application over a real database, and its callers."""

import re
from functools import partialmethod

from hitl.audit import SYSTEM
from hitl.identity import tokens
from hitl.runtime.wiring import build_engine
from hitl.schemas.enums import Role
from hitl.settings import Settings
from hitl.store.database import DEFAULT_LEASE
from hitl.testing import Harness
from hitl_webhooks.app import create_app
from tests.docs import pages
from tests.support.apps import api_shop

PREFIX = "/v1/agent"
MANUAL = pages.read("docs/reference/api.md")

BODIES = {
    "start_workflow": {"agent": "support", "input": "Hello"},
    "send_message": {"input": "Hello"},
    "fork_workflow": {"checkpoint_id": 1},
    "decide_approval": {"decision": "APPROVED"},
    "resolve_call": {"attempt": 1, "outcome": "SUCCEEDED", "reason": "It is on the statement"},
    "request_action": {"workflow_id": "theirs", "tool": "migrate", "params": {}},
    "claim_call": {},
    "report_result": {"attempt": 1, "outcome": "SUCCEEDED"},
}
# Every other route only reads.
ROLES = {
    "start_workflow": "agent",
    "send_message": "agent",
    "request_action": "agent",
    "claim_call": "agent",
    "report_result": "agent",
    "decide_approval": "reviewer",
    "resolve_call": "reviewer",
    "cancel_workflow": "admin agent",
    "cancel_call": "admin agent",
    "retry_workflow": "admin",
    "fork_workflow": "admin",
    "list_audit_events": "admin reviewer",
}


class Caller:
    def __init__(self, app, token):
        self.app, self.token = app, token

    def request(self, method, path, json=None, **options):
        options["headers"] = {"Authorization": f"Bearer {self.token}"} | options.get("headers", {})
        if json is not None:
            options["json"] = json
        return self.app.test_client().open(PREFIX + path, method=method, **options)

    get = partialmethod(request, "GET")
    post = partialmethod(request, "POST")

    def read(self, path, **query):
        answer = self.get(path, query_string=query or None)
        assert answer.status_code == 200, answer.text
        return answer.json

    def decide(self, workflow, decision="APPROVED", **more):
        path = f"/approvals/{workflow['pending_approvals'][0]}/decision"
        return self.post(path, {"decision": decision, **more})


class Site:
    def __init__(self, database, policies, *, app=api_shop.app, **settings):
        self.engine = build_engine(database, app, policies, DEFAULT_LEASE)
        self.app = create_app(Settings(**settings), self.engine)
        self.harness = Harness(self.engine, model=api_shop.model)
        self.agent, self.admin = self.caller("agent", name="default"), self.caller("admin")
        self.ana = self.reviewer("ana")

    def caller(self, role, **options):
        if Role(role) is Role.REVIEWER:
            options.setdefault("email", "ana@example.com")
        with self.engine.database.transaction() as tx:
            return Caller(self.app, tokens.create(tx, SYSTEM, Role(role), **options))

    def reviewer(self, name):
        return self.caller("reviewer", email=f"{name}@example.com")

    def work(self):
        """Does what the workers would."""
        self.harness.advance("0s")

    def run(self, message, agent=None, **more):
        """Starts a workflow, and returns it once it has paused or ended."""
        agent = agent or self.agent
        started = agent.post("/workflows", {"agent": "support", "input": message, **more})
        assert started.status_code == 202, started.text
        return self.now(started.json, agent)

    def now(self, workflow, agent=None):
        self.work()
        return (agent or self.agent).read(f"/workflows/{workflow['workflow_id']}")

    def routes(self):
        """Of the API, from the application's own map: (name, method, path with {ids})."""
        return [
            (
                rule.endpoint.rpartition(".")[2],
                method,
                re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule.removeprefix(PREFIX)),
            )
            for rule in self.app.url_map.iter_rules()
            if rule.rule.startswith(PREFIX)
            for method in rule.methods - {"HEAD", "OPTIONS"}
        ]

    def one_of_everything(self, agent=None):
        """Ids on which every route of the API has something to show or to change."""
        paused = self.run("Refund 8000 cents", agent)
        unknown = self.run("Wire 10 cents", agent)
        return {
            "workflow_id": paused["workflow_id"],
            "checkpoint_id": 1,
            "approval_id": paused["pending_approvals"][0],
            "call_id": unknown["calls"][0]["call_id"],
        }


def chunked(stream):
    """Options for a request whose length is not announced, as gunicorn passes it on."""
    environ = {"wsgi.input_terminated": True, "wsgi.input": stream}
    return {"headers": {"Transfer-Encoding": "chunked"}, "environ_overrides": environ}


def refused(answer, status, code):
    """Checks a problem document, and that the manual has its code. Returns its detail."""
    __tracebackhide__ = True
    assert (answer.status_code, answer.content_type) == (status, "application/problem+json"), (
        answer.text[:500]
    )
    assert answer.json.keys() == {"type", "title", "status", "detail", "code"}
    assert (answer.json["status"], answer.json["code"]) == (status, code), answer.text
    assert f"| {status} | `{code}` |" in MANUAL
    return answer.json["detail"]
