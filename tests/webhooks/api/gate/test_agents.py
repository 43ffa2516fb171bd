"""The `agent`, `metadata` and `request` of an action request."""

import pytest
import sqlalchemy as sa

from hitl import App
from hitl.errors import PolicyError
from hitl.records import reviews
from hitl.store.tables import ApprovalRow, CallRow
from hitl.text import MASK
from hitl.views import read_card
from tests.support.api import refused
from tests.support.apps.gate_only import POLICY
from tests.support.cli import Cli
from tests.support.purges import purge
from tests.webhooks.api.gate.conftest import MIGRATION

ABOUT = {"agent": "crm", "metadata": {"plan": "free"}, "request": "Add a phone column"}
RULE = """
[[rules]]
name = "free-crm"
tool = "lookup_*"
when = "agent == 'crm' && metadata.plan == 'free'"
"""
INTEGER = {"schema": {"properties": {"number": {"type": "integer"}}}, "params": {"number": "7"}}


def test_rules_go_by_each_calls_own_agent_and_metadata_or_else_the_first(gateway, outsider):
    gateway.change_policy(POLICY + RULE)

    def status(n, **body):
        return outsider.ask(tool="lookup_user", params={"n": n}, **body).json["status"]

    assert status(1, **ABOUT) == status(2) == "SUSPENDED"
    assert status(3, agent="sales") == status(4, metadata={"plan": "gold"}) == "ALLOWED"
    assert status(3, agent="crm") == status(4, metadata={"plan": "free"}) == "SUSPENDED"


def test_a_call_is_judged_again_and_summed_by_its_own_agent(gateway, outsider):
    outsider.ask(tool="lookup_user", agent="sales")
    allowed = outsider.ask(tool="lookup_user", params={"n": 5}, **ABOUT).json
    gateway.change_policy(POLICY + RULE)
    refused(outsider.claim(allowed), 409, "not_ready")

    total = 'total = { of = "params.n", per = "agent", within = "1h", over = 8 }'
    gateway.change_policy(f'{POLICY}[[rules]]\nname = "t"\ntool = "lookup_user"\n{total}')
    assert outsider.ask(tool="lookup_user", params={"n": 4}, agent="crm").status_code == 202
    assert outsider.ask(tool="lookup_user", params={"n": 4}, agent="other").status_code == 200


def test_reviewers_see_and_search_them_as_in_a_hosted_workflow(gateway, outsider):
    outsider.suspended(**ABOUT)
    asked = outsider.suspended(params={}, request="And an index", target="eu-west")

    approval = gateway.agent.read(f"/approvals/{asked['approval_id']}")
    assert {name: approval[name] for name in ABOUT} == ABOUT
    assert approval["latest_message"] == "And an index"
    with gateway.engine.database.snapshot() as tx:
        card = read_card(tx, gateway.engine, asked["approval_id"])
        row = reviews.get(tx, ApprovalRow, asked["approval_id"])
    assert {"crm", "Add a phone column", "And an index"} <= {each.text for each in card.facts}
    assert card.metadata == {"plan": "free"}
    assert all(w in row.search_terms + row.search_prose for w in ("crm", "free", "phone", "index"))
    assert "eu-west" in row.search_prose
    data = next(each["data"] for each in outsider.events() if each["event"] == "call.requested")
    assert (data["agent"], data["metadata"]) == ("crm", {"plan": "free"})


def test_the_commands_still_know_that_it_is_external(gateway, outsider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asked, hitl = outsider.approved(**ABOUT), Cli(gateway.env)

    assert "crm (external)" in hitl("workflows", "show", "wf-90124")
    assert "has no checkpoints" in hitl("workflows", "checkpoints", "wf-90124")
    assert '"free"' in hitl("approvals", "show", asked["approval_id"])


def test_they_are_masked_and_purged(gateway, outsider):
    secret = "hunter2-hunter2"
    about = {"metadata": {"was": secret, "city": "Tromso"}, "request": f"Tromso wants {secret}"}
    asked = outsider.started(params={"key": secret}, sensitive=["key"], **about)
    outsider.report(asked)

    def shown():
        with gateway.engine.database.snapshot() as tx:
            card = read_card(tx, gateway.engine, asked["approval_id"])
        return str([card, gateway.agent.read("/approvals"), outsider.events()])

    assert "Tromso" in shown() and secret not in shown()
    purge(gateway, MIGRATION["workflow_id"])
    assert "Tromso" not in shown()
    with gateway.engine.database.snapshot() as tx:
        assert tx.value(sa.select(CallRow.labels)) == {}


def test_a_tokens_agents_hold_even_if_none_is_named(gateway, outsider):
    one = gateway.caller("agent", name="billing", agents=["crm"])
    two = gateway.caller("agent", name="billing", agents=["crm", "sales"])
    ask = MIGRATION | {"tool": "lookup_user"}

    refused(one.post("/action-request", ask | {"agent": "sales"}), 403, "agent_not_allowed")
    refused(two.post("/action-request", ask), 403, "agent_not_allowed")
    theirs = two.post("/action-request", ask | {"agent": "sales"}).json["call_id"]
    refused(one.post(f"/calls/{theirs}/claim", {}), 403, "agent_not_allowed")
    own = one.post("/action-request", ask).json["call_id"]
    assert one.read(f"/calls/{own}")["agent"] == "crm"


def test_a_rule_may_name_an_outside_agent_beside_the_apps(hitl, tmp_path):
    app = App()

    @app.tool(risk_tier="low")
    def lookup_user(name: str) -> str:
        """Look up."""

    app.agent("support", tools=[lookup_user])
    path = tmp_path / "policy.toml"
    path.write_text(POLICY + RULE.replace("crm'", "suport'"))
    with pytest.raises(PolicyError, match="did you mean 'support'"):
        hitl(app, policy=path)

    path.write_text(POLICY + RULE)
    harness = hitl(app, policy=path)
    assert harness.action_request("w", "lookup_user", {}, **ABOUT).status == "WAITING"
    assert harness.action_request("v", "lookup_user", {}, agent="support").status == "READY"


def test_shadow_mode_only_records_params_that_do_not_fit(gateway, outsider):
    refused(outsider.ask(tool="lookup_user", **INTEGER), 422, "invalid_params")
    gateway.change_policy(f'mode = "shadow"\n{POLICY}{RULE}mode = "enforce"')

    refused(outsider.ask(tool="lookup_user", **INTEGER), 422, "invalid_params")
    assert outsider.claim(outsider.ask(**INTEGER).json).json["params"] == {"number": "7"}
    shadowed = [e["data"]["rules"] for e in outsider.events() if e["event"] == "call.shadowed"]
    assert shadowed[-1][0]["name"] == "schema"


def test_a_repeat_without_an_id_is_compared_by_the_workflows_defaults(gateway, outsider):
    gateway.change_policy(POLICY + RULE)
    outsider.suspended(tool="lookup_user", params={"n": 1}, **ABOUT)

    assert outsider.ask(tool="lookup_user", metadata={"plan": "gold"}).json["status"] == "ALLOWED"
    assert outsider.ask(tool="lookup_user").json["status"] == "SUSPENDED"


@pytest.mark.parametrize(("more", "status"), [("", "SUSPENDED"), ('action = "deny"', "DENIED")])
def test_the_same_id_is_never_looser_than_any_of_its_requests(gateway, outsider, more, status):
    gateway.change_policy(POLICY + RULE + more)
    same = {"tool": "lookup_user", "tool_use_id": "x", "agent": "crm"}
    answers = [outsider.ask(**same, metadata={"plan": p}).json for p in ("gold", "free", "gold")]

    assert [each["status"] for each in answers] == ["ALLOWED", status, status]
    assert outsider.claim(answers[0]).status_code == 409


@pytest.mark.parametrize("is_approved", [False, True])
def test_an_approval_stands_while_it_covers_the_new_metadata(gateway, outsider, is_approved):
    gateway.change_policy(POLICY + RULE.replace("lookup_", "execute_") + "quorum = 2")

    def ask(**metadata):
        return outsider.ask(tool_use_id="x", agent="crm", metadata=metadata).json

    first = ask(plan="gold", trace=1)
    if is_approved:
        gateway.api_decide(first["approval_id"])
    ask(plan="gold", trace=2)
    call = outsider.call(first)
    assert call["approval_id"] == first["approval_id"]
    assert call["status"] == ("READY" if is_approved else "WAITING")

    stricter = ask(plan="free")
    assert [each["metadata"] for each in gateway.pending()] == [{"plan": "free"}]
    gateway.api_decide(stricter["approval_id"])
    refused(outsider.claim(first), 409, "not_ready")
    gateway.api_decide(stricter["approval_id"], by="ben")
    assert outsider.claim(first).status_code == 200


def test_a_call_with_no_agent_is_adopted_and_judged_again(gateway, outsider):
    gateway.change_policy(
        f"{POLICY}[[rules]]\nname = 'r'\ntool = 'lookup_*'\nwhen = 'agent == \"crm\"'"
    )
    old = outsider.approved()
    repeat = outsider.ask(agent="editor").json
    assert (repeat["call_id"], repeat["status"]) == (old["call_id"], "ALLOWED")
    assert outsider.suspended(agent="other")["call_id"] != old["call_id"]

    allowed = outsider.ask(tool="lookup_user").json
    assert allowed["status"] == "ALLOWED"
    assert outsider.suspended(tool="lookup_user", agent="crm")["call_id"] == allowed["call_id"]


def test_masked_metadata_stays_masked_in_a_call_that_inherits_it(gateway, outsider):
    outsider.suspended(params={"ssn": "111"}, sensitive=["ssn"], metadata={"ssn": "999 88 7777"})
    outsider.suspended()

    assert [each["metadata"] for each in gateway.pending()] == [{"ssn": MASK}] * 2
    assert "7777" not in str([each["data"].get("metadata") for each in outsider.events()])
