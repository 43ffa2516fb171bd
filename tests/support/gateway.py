"""A gate-only service, over real HTTP and PostgreSQL. Its jobs run when the clock is advanced."""

import threading
from contextlib import contextmanager

from werkzeug.serving import WSGIRequestHandler, make_server

from hitl import App
from hitl.policy import Policies
from hitl.runtime.sweep import sweep
from tests.support.api import Site

POLICY = """
[tools]
"lookup_*" = "low"

[groups.support]
members = ["ana@example.com", "ben@example.com"]

[defaults]
reviewers = "support"
"""


class Quiet(WSGIRequestHandler):
    def log(self, *line):
        pass


class Gateway:
    def __init__(self, database, folder):
        self._policy = folder / "gateway-policy.toml"
        self._policy.write_text(POLICY)
        self.site = Site(database, Policies(self._policy), app=App())
        self.engine, self.agent = self.site.engine, self.site.agent
        self._server = make_server(
            "127.0.0.1", 0, self.site.app, threaded=True, request_handler=Quiet
        )
        self.url, self.token = f"http://127.0.0.1:{self._server.port}", self.agent.token
        self.env = {"HITL_URL": self.url, "HITL_TOKEN": self.token}
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def write_policy(self, text):
        """The whole file. `POLICY + more` keeps the reviewers."""
        self._policy.write_text(text)
        self.engine.policies.refresh()
        assert not self.engine.policies.problems()

    def pending(self):
        """Approvals, oldest first."""
        found = self.agent.read("/approvals", status="PENDING", limit=200)["items"]
        return sorted(found, key=lambda each: each["created_at"])

    def calls(self):
        """Oldest first."""
        return self.agent.read("/calls", limit=200)["items"][::-1]

    def decide(self, approval_id, decision="APPROVED", *, by="ana", **more):
        path = f"/approvals/{approval_id}/decision"
        answer = self.site.reviewer(by).post(path, {"decision": decision, **more})
        assert answer.status_code == 200, answer.text
        return answer.json

    def resolve(self, call_id, outcome, **more):
        attempt = self.agent.read(f"/calls/{call_id}")["attempt"]
        body = {"attempt": attempt, "outcome": outcome, "reason": "I looked", **more}
        answer = self.site.ana.post(f"/calls/{call_id}/resolution", body)
        assert answer.status_code == 200, answer.text
        return answer.json

    def advance(self, duration):
        self.site.harness.advance(duration)
        sweep(self.engine, {})
        self.site.work()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def running_gateway(database, folder):
    gateway = Gateway(database, folder)
    try:
        yield gateway
    finally:
        gateway.stop()
