import json
import re
import shlex
import signal
import socket
import stat
import subprocess

import httpx2
import pytest

from tests.docs.pages import blocks
from tests.support.fakes.anthropic import reply
from tests.system.deploy.browsing import signed_in
from tests.system.deploy.running import Running

READY = "Ready."


@pytest.fixture
def shell(folder, env):
    """Runs lines in a second terminal, and returns what they printed."""

    def run(lines, status=0):
        done = subprocess.run(
            ["sh", "-ec", f"exec 2>&1\n{lines}"], cwd=folder, env=env, stdout=subprocess.PIPE
        )
        assert done.returncode == status, done.stdout.decode()
        return done.stdout.decode()

    return run


def test_the_quickstart_works_when_installed_from_a_git_url(
    repository, install, shell, folder, env
):
    init, run, start, approve, check, small = blocks("docs/start/quickstart.md", "sh")
    install(f"git+{repository.as_uri()}", "pytest")
    dev_file = folder / ".hitl" / "dev.json"
    shell(init)

    with Running(shlex.split(run), folder, env) as dev:
        assert "A stand-in, not Claude" in dev.expect(READY)
        assert stat.S_IMODE(dev_file.stat().st_mode) == 0o600
        first = json.loads(dev_file.read_text())
        paused = shell(start)
        dev.expect("workflow.paused")
        with signed_in(dev.output) as ana, signed_in(shell("hitl sign-in Ben@example.com")) as ben:
            assert "Refund $80.00 on A-100 (Kettle)" in ben.get("/approvals").text
            assert ana.get("/workflows").is_success
            assert not ben.get("/workflows").is_success
        assert "in no group" in shell("hitl sign-in eve@example.com", status=1)
        assert "already running" in shell(run, status=1)
        assert dev_file.exists()
        dev.signal(signal.SIGINT)
        assert dev.finish() == 0
    assert "Refunded" not in dev.output
    assert not dev_file.exists()
    assert first["env"].keys() == {
        "DATABASE_URL",
        "REDIS_URL",
        "HITL_URL",
        "HITL_PUBLIC_URL",
        "HITL_SECRET_KEY",
        "HITL_WEBHOOK_SECRET",
    }
    assert first["tokens"]["reviewers"].keys() == {"ana@example.com", "ben@example.com"}

    with Running(shlex.split(run), folder, env) as dev:
        dev.expect(READY)
        assert json.loads(dev_file.read_text())["tokens"] == first["tokens"]
        approve = approve.replace("APPROVAL_ID", re.search(r"apr_\w+", paused)[0])
        assert "COMPLETED" in shell(approve.replace("WORKFLOW_ID", re.search(r"wf_\w+", paused)[0]))
        dev.expect("Refunded 8000 cents on A-100.")
        assert "3 passed" in shell(check)
        shell(small)
        assert "approval.requested" not in dev.expect("Refunded 600 cents on A-101.")
        dev.signal(signal.SIGTERM)
        assert dev.finish() == 0
    assert dev.output.count("Refunded 8000") == 1


def test_it_follows_edits_and_outlasts_broken_ones_and_crashes(shell, folder, env, claude):
    shell("hitl init")
    agent, policy = folder / "agent.py", folder / "policy.toml"
    code, rules = agent.read_text(), policy.read_text()
    policy.write_text(rules.replace("when", "wen"))
    claude.script(reply("I am Claude."))

    with Running(["hitl", "dev"], folder, env | {"ANTHROPIC_BASE_URL": claude.url}) as dev:
        assert "did you mean 'when'?" in dev.expect("Nothing is running")
        policy.write_text(rules.replace('"refund"', '"refnud"'))
        assert "did you mean 'refund'?" in dev.expect("Nothing is running")
        listed = '[tools]\nrefund = "low"\n'
        policy.write_text(rules.replace("ben@", "bea@") + listed)
        welcome = dev.expect(READY)
        assert "bea@example.com" in welcome
        assert re.search(r"Warning: .*stays medium", welcome)
        assert "hitl start support refund\n" in welcome

        agent.write_text(f"{code}\nprint('No newline', end='')\n1 / 0\n")
        report = dev.expect("The last working code is still running")
        assert 'agent.py", line' in report
        assert report.count("ZeroDivisionError") == 1
        assert httpx2.get(f"http://127.0.0.1:{env['PORT']}/readyz", trust_env=False).is_success

        (beat,) = dev.children("beat")
        beat.kill()
        assert "`hitl beat` ended" in dev.expect("Nothing is running")

        (folder / ".env").write_text(f"HITL_APP=agent:app\nANTHROPIC_API_KEY={claude.api_key}\n")
        renamed = re.sub(
            r"examples=\[.*?\]", "examples=None", code.replace('"support"', '"helpdesk"')
        )
        agent.write_text(renamed + "print('Hi', end='')\n")
        dev.expect("helpdesk")
        welcome = dev.expect(READY)
        assert "Claude, on your API key" in welcome
        assert """hitl start helpdesk 'refund order_id="VALUE" cents=VALUE'""" in welcome
        assert "I am Claude." in shell("hitl start helpdesk Hello")

        (folder / ".env").write_text("")
        assert "Only those that run elsewhere" in dev.expect(READY)
        policy.write_text(policy.read_text().partition("[[rules]]")[0])
        assert "may have been cut off" in dev.expect("The last working code is still running")
        agent.write_text(code)
        policy.write_text(rules)
        assert "Changed: policy.toml." in dev.expect("Restarting")
        dev.signal(signal.SIGHUP)
        assert dev.finish() == 0


def test_a_port_that_was_asked_for_and_is_taken_is_named(shell, env):
    with socket.create_server(("127.0.0.1", int(env["PORT"]))):
        assert f"PORT {env['PORT']} is in use" in shell("hitl init; hitl dev", status=1)
