import httpx2

from hitl.embedded.ports import free_port
from hitl.reports.metrics.series import MAX_LABEL_VALUES, OTHER
from tests.docs.pages import read
from tests.reports.metrics.support import Reading, counted, promtool, scraped
from tests.support.api import refused
from tests.support.apps.api_shop import API_SHOP
from tests.support.cluster_steps import paused, pay_then_finish
from tests.support.system import System
from tests.support.waiting import wait_until


def get(system, token):
    return system.flask.test_client().get("/metrics", headers={"Authorization": f"Bearer {token}"})


def request(system, tool, agent=None, **more):
    body = {"workflow_id": "theirs", "tool": tool, "params": {"cents": 1}, **more}
    answer = (agent or system.agent).post("/action-request", body)
    assert answer.status_code in (200, 202), answer.text


def test_it_takes_an_admin_token_of_the_default_tenant(system):
    refused(system.flask.test_client().get("/metrics"), 401, "unauthenticated")
    refused(get(system, "hitl_guess"), 401, "unauthenticated")
    for caller in (system.agent, system.ana):
        refused(get(system, caller.token), 403, "wrong_role")
    elsewhere = system.caller("admin", tenant="acme")
    assert "every tenant" in refused(get(system, elsewhere.token), 403, "wrong_role")

    answer = get(system, system.admin.token)

    assert answer.status_code == 200
    assert answer.content_type == "text/plain; version=0.0.4; charset=utf-8"
    promtool("check", "metrics", given=answer.text)


def test_the_metrics_token_reads_metrics_and_nothing_else(system, database):
    token = "0123456789abcdef" * 4
    refused(get(system, token), 401, "unauthenticated")
    system = System(
        database, system.engine.policies, API_SHOP, app=system.engine.app, hitl_metrics_token=token
    )

    assert [get(system, each).status_code for each in (token, system.admin.token)] == [200, 200]
    for wrong in (token[:-1], "", "é"):
        refused(get(system, wrong), 401, "unauthenticated")
    headers = {"Authorization": f"Bearer {token}"}
    refused(
        system.flask.test_client().get("/v1/agent/audit", headers=headers), 401, "unauthenticated"
    )


def test_it_covers_every_tenant_and_names_none(system):
    request(system, "refund")
    request(system, "refund", system.caller("agent", tenant="acme"))

    figures = counted(system.engine)

    assert figures["calls_judged_total"] == {"refund ask": 2}
    assert "acme" not in figures.text


def test_what_is_declared_starts_at_zero_so_that_its_first_event_is_an_increase(system_with):
    engine = system_with(
        top='rejection_reasons = ["Fraud"]\n[tools]\n"read_*" = "low"\nsync = "low"'
    ).engine

    figures = scraped(engine)

    assert figures.values_of("tool") == {*engine.app.tools, "sync", OTHER}
    assert figures.values_of("model") == {engine.app.agents["clerk"].model, OTHER}
    assert figures.values_of("category") == {"Fraud", OTHER}
    assert set(figures.totals().values()) == {0}


def test_a_flood_of_names_adds_no_series_and_crowds_out_no_declared_tool(system, monkeypatch):
    assert "the first {tool} tools and {model} models".format(**MAX_LABEL_VALUES) in read(
        "docs/guides/monitoring.md"
    )
    monkeypatch.setitem(MAX_LABEL_VALUES, "tool", 3)
    for number in range(5):
        request(system, f"read_{number}")
    before = counted(system.engine)

    for tool in ("read_5", "read_6", "read_0", "refund"):
        request(system, tool, workflow_id="later")
    request(system, "wipe", risk_tier="high")

    figures = counted(system.engine)
    assert figures.totals().keys() == before.totals().keys()
    assert figures["calls_judged_total"] == {
        "read_0 allow": 2,
        "read_1 allow": 1,
        "read_2 allow": 1,
        "(other) allow": 4,
        "(other) ask": 1,
        "refund ask": 1,
    }


def test_a_name_stays_text(system):
    names = {'a"} 9', "back\\slash\\n", "{x,y}", "退款", "😀" * 128, "NULL", "100%s"}
    for name in names:
        request(system, name, risk_tier="high")
    (approval, *_) = system.agent.read("/approvals")["items"]
    rejection = {"decision": "REJECTED", "reason": "nul\x00 and\nmore"}
    system.ana.post(f"/approvals/{approval['approval_id']}/decision", rejection)

    figures = counted(system.engine)

    assert figures["approvals_requested_total"] == dict.fromkeys(names, 1)
    assert figures["rejections_total"] == {"(other) false": 1}
    promtool("check", "metrics", given=figures.text)


def test_every_web_process_tells_of_all_that_workers_did_and_two_beats_counted(cluster, claude):
    claude.respond = pay_then_finish
    nodes = cluster.beat(), *cluster.start_all()
    cluster.env["PORT"] = str(free_port())
    cluster.web()
    urls = cluster.url, f"http://127.0.0.1:{cluster.env['PORT']}"
    headers = {"Authorization": f"Bearer {cluster.token('admin')}"}
    nodes[0].ready()
    for workflow_id, approval_id in [paused(cluster) for _ in range(3)]:
        cluster.decide(approval_id)
        cluster.wait_for(workflow_id, "COMPLETED")

    def caught_up(url):
        try:
            figures = Reading(httpx2.get(f"{url}/metrics", headers=headers, trust_env=False).text)
        except httpx2.ConnectError:
            return None
        return None if figures["oldest_uncounted_event_age_seconds"] else figures

    one, other = (wait_until(lambda url=url: caught_up(url)) for url in urls)

    assert one.totals() == other.totals()
    assert one["calls_judged_total"] == {"pay ask": 3}
    assert one["workflow_outcomes_total"] == {"completed": 3}
