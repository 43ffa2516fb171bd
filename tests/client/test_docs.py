import os
import re
import subprocess

import pytest

import hitl.client
from hitl.client import Client
from hitl.client._decorator import GatedOptions as Options
from tests.client.support import meanwhile
from tests.docs.pages import blocks, read
from tests.support.programs import require

PAGE = "docs/guides/existing-agents.md"
(SHADOW,) = blocks(PAGE, "toml")
ENFORCED = SHADOW.replace('mode = "shadow"', "")


def test_the_decorators_examples(gate, capsys):
    suspend, resume, for_model = blocks(f"{PAGE}#gate-a-function", "python")
    (target,) = blocks(f"{PAGE}#targets", "python")
    names = {}

    exec(suspend, names)
    (approval,) = gate.pending()
    assert capsys.readouterr().out.count(f"/approvals/{approval['approval_id']}\n") == 1
    gate.api_decide(approval["approval_id"], "EDITED", params={"cents": 5000})
    exec(resume, names)
    assert list(names["refunds"].values()) == [5000]

    exec(target, names)
    with pytest.raises(hitl.client.Pending):
        names["Db"]("staging").truncate("users")
    (approval,) = gate.pending()
    assert approval["target"] == "The staging database"
    gate.api_decide(approval["approval_id"])

    with meanwhile(gate, "REJECTED", reason="They have an open order"):
        exec(for_model, names)
    assert "\n".join(re.findall(r"(?m)^# (.*)", for_model)) in capsys.readouterr().out


def test_the_clients_example(hosted, monkeypatch):
    monkeypatch.setenv("HITL_URL", hosted.url)
    monkeypatch.setenv("HITL_TOKEN", hosted.agent.token)
    exec(blocks(f"{PAGE}#the-python-client", "python")[0], {})

    assert hosted.agent.read("/workflows/ticket-7")["pending_approvals"]


def test_the_page_has_every_public_name_method_and_option():
    methods = [name for name in vars(Client) if not name.startswith("_") and name != "close"]
    named = set(re.findall(r"`@?(\w+)", read(PAGE)))

    assert {*hitl.client.__all__, *methods, *Options.__annotations__} - named == set()


def test_an_agent_goes_from_shadow_to_enforced_unchanged(gate, capsys):
    (example,) = blocks(f"{PAGE}#start-in-shadow-mode", "python")

    def printed():
        exec(example, {})
        return capsys.readouterr().out

    gate.change_policy(SHADOW)
    assert "Refunded 8000 cents" in printed()
    assert "call.shadowed" in [each["event"] for each in gate.admin.read("/audit")["items"]]

    gate.change_policy(ENFORCED)
    assert "This call has not run yet" in printed()
    gate.api_decide(gate.pending()[0]["approval_id"])
    assert "Refunded 8000 cents" in printed()


@pytest.mark.parametrize(
    ("decision", "more", "printed", "status"),
    [
        ("EDITED", {"params": {"cents": 6000}}, "Refunding 6000 cents", "SUCCEEDED"),
        ("REJECTED", {"reason": "Paid last week"}, "Paid last week", "SKIPPED"),
    ],
)
def test_the_curl_example_runs_the_tool_at_most_once(gate, decision, more, printed, status):
    for program in ("curl", "jq"):
        require(program)
    gate.change_policy(ENFORCED)
    command = ["sh", "-ec", blocks(f"{PAGE}#from-any-language", "sh")[0]]
    env = {"PATH": os.environ["PATH"], **gate.env}

    with meanwhile(gate, decision, **more):
        assert printed in subprocess.check_output(command, env=env, text=True, timeout=120)

    assert "Refunding" not in subprocess.check_output(command, env=env, text=True, timeout=120)
    assert [call["status"] for call in gate.calls()] == [status]
