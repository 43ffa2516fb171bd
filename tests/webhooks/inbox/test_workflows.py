from hitl import views
from hitl.engine.workflows import lifecycle
from hitl.records.workflows import by_id
from hitl_webhooks.inbox import workflows
from tests.support.apps.inbox_shop import mail, refund, wire
from tests.support.people import ANA, OLA


def test_only_admins_get_the_workflows(system, ana):
    system.run(refund(), workflow_id="paused")

    assert 'href="/workflows"' not in ana.get("/approvals").html
    assert [ana.get(path).status for path in ("/workflows", "/workflows/default/paused")] == [
        403,
        404,
    ]
    assert ana.get("/approvals").send(to="/workflows/default/paused/cancel").status == 404
    assert system.workflow("paused").status == "PAUSED_FOR_APPROVAL"


def test_an_admin_finds_a_workflow_and_reads_its_timeline(system, monkeypatch):
    ola = system.person(OLA)
    assert "No workflow has started yet" in ola.get("/workflows")
    system.run(mail(), input="Write to Dana")
    unknown = system.unknown_outcome(wire(), input="Pay the invoice", workflow_id="lost")

    for found in (
        ola.get("/workflows", status="paused_for_resolution"),
        ola.get("/workflows", q="INVOICE"),
    ):
        assert "Pay the invoice" in found and "Write to Dana" not in found
    page = ola.get("/workflows/default/lost")
    assert page.text.index("Workflow started") < page.text.index("Outcome unknown wire")
    assert "The bank did not answer" in page and f"/approvals/{unknown}" in page.html
    assert "Checkpoint saved" not in page and f"{page.path}?events=all#timeline" in page.html
    assert "Checkpoint saved" in ola.get(page.path, events="all")
    system.person(ANA).open(unknown).send("it_happened", reason="Seen")
    assert f"Outcome settled wire by {ANA}, via web" in ola.get(page.path)

    monkeypatch.setattr(workflows, "_EVENTS", 2)
    latest = ola.get(page.path)
    assert "Earlier events" in latest and "Workflow started" not in latest
    assert "Workflow started" in ola.get(page.path, before=system.audit("lost")[1].seq)


def test_an_admin_cancels_and_retries_on_the_record(system):
    ola, approval_id = system.person(OLA), system.ask(refund(), workflow_id="w")
    with system.engine.lock(by_id("default", "w")) as locked:
        lifecycle.fail(locked, "The model refused", "It was busy.")
    failed = ola.get("/workflows/default/w")
    assert "The model refused" in failed

    assert "Workflow retried" in failed.send(to=f"{failed.path}/retry")
    again = failed.send(to=f"{failed.path}/retry")
    assert again.status == 409 and "Only a FAILED workflow can be retried" in again
    assert "Cancel this workflow" not in failed.send(to=f"{failed.path}/cancel")

    assert system.approval(approval_id).status == "CANCELLED"
    acts = system.events("workflow.retried") + system.events("workflow.cancelled")
    assert [(each.actor, each.via) for each in acts] == [(OLA, "WEB")] * 2


def test_a_resource_that_no_masker_built_is_not_shown(system, monkeypatch):
    system.run(refund(), workflow_id="paused")
    ola, read = system.person(OLA), views.get_workflow
    assert ola.get("/workflows/default/paused").status == 200

    monkeypatch.setattr(views, "get_workflow", lambda *given: read(*given).model_copy())

    assert ola.get("/workflows/default/paused").status == 500
