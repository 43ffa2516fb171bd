"""What version 0.1.0 left behind, and requests with the tokens that it made."""

import json
from pathlib import Path

from tests.support.web import ApiClient

RELEASE = Path(__file__).with_name("0.1.0")
OLD = json.loads((RELEASE / "outside.json").read_text())
TOKENS = OLD["tokens"]
WAITING = ["by-card", "by-link", "quorum", "unknown", "sensitive", "held", OLD["fork"]]


def api(system, token, path, body=None):
    """Sends a GET, or a POST if there is a body, and then runs the jobs that are due."""
    answer = ApiClient(system, token).request("GET" if body is None else "POST", f"/{path}", body)
    system.work()
    return answer


def read(system, workflow_id):
    answer = api(system, TOKENS["agent"], f"workflows/{workflow_id}")
    assert answer.status_code == 200, answer.text
    return answer.json


def approve(system, workflow_id, who):
    (approval_id,) = read(system, workflow_id)["pending_approvals"]
    body = {"decision": "APPROVED", "reason": "Checked"}
    return api(system, TOKENS[who], f"approvals/{approval_id}/decision", body)
