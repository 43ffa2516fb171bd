"""The ready-made tools, through the gate."""

import csv
import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from hitl import App, Sandbox, run_python, run_shell
from hitl.errors import DefinitionError
from hitl.testing import call, say
from tests.docs.pages import ROOT, blocks, read
from tests.sandbox.support import Run, confinement
from tests.support.fakes.anthropic import reply, text, tool_use
from tests.support.waiting import wait_until

ANALYST = ROOT / "examples/analyst"
POLICY = ANALYST / "policy.toml"
TOTAL = "import csv\nprint(sum(int(row['cents']) for row in csv.DictReader(open('orders.csv'))))"


@pytest.fixture(autouse=True)
def _bubblewrap():
    confinement()


def coder(box, tier="medium"):
    app = App()
    tools = [run_python(app, box, risk_tier=tier), run_shell(app, box, risk_tier=tier)]
    app.agent("coder", tools=tools)
    return app


def test_the_analyst_on_real_workers_and_a_run_that_outlives_none(cluster, claude):
    for name in ("orders.csv", "policy.toml"):
        shutil.copy(ANALYST / name, cluster.folder)
    cluster.use_app(ANALYST / "agent.py")
    claude.script(
        reply(tool_use("run_python", code=TOTAL)),
        reply(text("Done")),
        reply(tool_use("run_python", code="import time; time.sleep(600)")),
    )
    worker = cluster.worker(concurrency=1)
    for node in (cluster.web(), worker):
        node.ready()

    def approved():
        workflow_id = cluster.start_workflow("What did we sell?", agent="analyst")
        (approval_id,) = cluster.wait_for(workflow_id, "PAUSED_FOR_APPROVAL")["pending_approvals"]
        cluster.decide(approval_id).raise_for_status()
        return workflow_id, cluster.api().get(f"/approvals/{approval_id}").json()

    workflow_id, approval = approved()
    assert approval["params"] == {"code": TOTAL}
    assert approval["preview"]["summary"] == (
        "Runs this Python code in a sandbox: 1 CPU, 256 MB of memory, 64 MB of disk, "
        "64 processes, 10 s; no network. It is given orders.csv."
    )
    (done,) = cluster.wait_for(workflow_id, "COMPLETED")["calls"]
    orders = csv.DictReader(read("examples/analyst/orders.csv").splitlines())
    total = sum(int(order["cents"]) for order in orders)
    assert done["result"] == {"exit_code": 0, "stderr": "", "stdout": f"{total}\n"}

    approved()
    run = Run.made_by(worker.container.pid)
    cleanup = min(run.processes, key=lambda process: (process.create_time(), process.pid))
    cleanup.parent().parent().parent().kill()  # The worker, above the supervisor and the runner.
    wait_until(lambda: not run.alive())
    assert run.files() == []


@pytest.mark.parametrize(
    ("tool", "code", "note"),
    [
        ("run_shell", "sleep 600", "It was killed at the limit of 1 s."),
        ("run_shell", "yes", "Its output was cut to 30,000 characters a stream."),
        ("run_python", "b'x' * 2**27", "It reached the limit of 32 MB of memory."),
    ],
)
def test_reaching_a_limit_is_a_plain_result(hitl, tool, code, note):
    box = Sandbox(memory_mb=32, timeout=1 if tool == "run_shell" else 30)
    h = hitl(coder(box), policy=POLICY)
    workflow = h.start("coder", "Go", replies=[call(tool, code=code), say("Done")])
    (done,) = workflow.calls
    assert (workflow.status, done.status) == ("COMPLETED", "SUCCEEDED")
    assert note in done.result["notes"]


def test_without_its_runtime_the_call_fails_and_nobody_is_paged(hitl, monkeypatch, tmp_path):
    h = hitl(coder(Sandbox("podman", image="python")), policy=POLICY)
    monkeypatch.setattr(shutil, "which", lambda name, **_: None)
    bare = call("run_shell", code=f"echo > {tmp_path}/ran")
    workflow = h.start("coder", "Go", replies=[bare, say("It failed")])
    assert (workflow.status, workflow.calls[0].status) == ("COMPLETED", "FAILED")
    assert "apt-get install podman" in workflow.calls[0].reason
    assert not (tmp_path / "ran").exists()


def test_code_approved_under_one_set_of_limits_does_not_run_under_another(hitl):
    app = coder(Sandbox(), "high")
    h = hitl(app, policy=POLICY)
    workflow = h.start("coder", "Go", replies=[call("run_shell", code="echo hi"), say("Done")])
    app.tools.update(coder(Sandbox(allow_hosts=["localhost:1"]), "high").tools)

    h.decide(workflow.pending_approvals[0], "APPROVED", approver="ana@example.com")

    (again,) = h.workflow(workflow.workflow_id).pending_approvals
    assert "network only to localhost:1" in h.approval(again).preview["summary"]


def test_only_a_run_with_no_way_out_is_repeated_unasked():
    boxes = Sandbox(), Sandbox(allow_hosts=["localhost"])
    assert [coder(box).tools["run_python"].idempotent for box in boxes] == [True, False]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"files": {"main.py": ""}}, "is the model's program"),
        ({"files": {"../a": ""}}, "is not a path inside /work"),
        ({"files": {"a": ANALYST}}, "as str or bytes"),
        ({"files": {"a": b"x" * 2**21}}, "`disk_mb` is 1"),
        ({"python": "/opt/analysis/bin/python"}, "Put its folder in `read_only`"),
    ],
)
def test_a_tool_that_could_never_run_is_refused_as_the_app_loads(options, words):
    with pytest.raises(DefinitionError, match=words):
        run_python(App(), Sandbox(disk_mb=1), risk_tier="high", **options)


def test_an_interpreter_may_be_in_a_shared_folder():
    box = Sandbox(read_only=["/opt/analysis"])
    tool = run_python(App(), box, risk_tier="high", python="/opt/analysis/bin/python")
    assert tool.name == "run_python"


@pytest.mark.slow
def test_the_doctor_tries_each_sandbox_of_the_app(tmp_path):
    (tmp_path / "locked").mkdir(mode=0)
    (tmp_path / "boxed.py").write_text(
        "import hitl\napp = hitl.App()\n"
        "good, bad = hitl.Sandbox(cpus=2), hitl.Sandbox(read_only=['missing'])\n"
        "locked = hitl.Sandbox(read_only=['locked'])\n"
    )
    nowhere = f"{tmp_path}/nothing"
    env = {
        "HITL_APP": "boxed:app",
        "DATABASE_URL": f"postgresql:///hitl?host={nowhere}",
        "REDIS_URL": f"unix://{nowhere}",
    }
    command = [sys.executable, "-m", "hitl", "doctor", "--json"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    locked, missing, good = (
        f"{each['status']} {each['message']}"
        for each in json.loads(done.stdout)
        if each["check"] == "sandbox"
    )
    assert good.startswith("OK bubblewrap ran a program with 2 CPU")
    assert re.match("FAIL .*missing, which does not exist", missing)
    assert re.match("FAIL .*(cannot read .*locked|locked.*Permission denied)", locked)


def test_the_examples_in_the_docs(tmp_path, capsys):
    agent, own = blocks("docs/guides/sandbox.md", "python")
    assert agent in read("examples/analyst/agent.py")
    (tmp_path / "example.py").write_text(own)
    runpy.run_path(str(tmp_path / "example.py"))
    assert capsys.readouterr().out == "0 42\n b'yes'\n"
