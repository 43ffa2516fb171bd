import os
import re
import subprocess
import urllib.error
import urllib.request

import pytest

from tests.docs import pages
from tests.support.apps.gate_only import POLICY
from tests.support.cluster import running_cluster
from tests.support.programs import require
from tests.webhooks.api.gate.conftest import MIGRATION


def test_a_gate_only_service_runs_the_manual_and_notices_a_silent_caller(tmp_path, database_url):
    for program in ("curl", "jq"):
        require(program)
    (script,) = pages.blocks("docs/guides/existing-agents.md#exit-while-reviewers-decide", "sh")
    with running_cluster(tmp_path, database_url, {}) as cluster:
        del cluster.env["HITL_APP"]
        (tmp_path / "policy.toml").write_text(POLICY)
        cluster.start_all()
        env = {
            "PATH": os.environ["PATH"],
            "HITL_URL": cluster.url,
            "AGENT_TOKEN": cluster.token("agent"),
            "REVIEWER_TOKEN": cluster.token("reviewer", "ana@example.com"),
        }
        printed = subprocess.check_output(["sh", "-ec", script], env=env, text=True, timeout=120)
        assert printed.splitlines() == re.findall(r"^# (.*)", script, re.MULTILINE)

        # urllib reads no answer until it has sent the whole body.
        large = b" " * 10_000_000
        for token, body, status in [
            (env["AGENT_TOKEN"], large, 413),
            (env["AGENT_TOKEN"], iter([large]), 413),
            ("wrong", large, 401),
        ]:
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            sent = urllib.request.Request(f"{cluster.url}/v1/agent/action-request", body, headers)
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sent, timeout=30)

        asked = cluster.api().post("/action-request", json=MIGRATION).json()
        cluster.decide(asked["approval_id"])
        cluster.api().post(f"/calls/{asked['call_id']}/claim", json={"timeout": 0.1})
        workflow = cluster.wait_for("wf-90124", "PAUSED_FOR_RESOLUTION")
        assert [each["status"] for each in workflow["calls"]] == ["SUCCEEDED", "UNKNOWN"]
