"""Every page of the inbox in turn, for the accessibility check and for screenshots."""

from playwright.sync_api import expect

from hitl.testing import say
from tests.support.apps.inbox_shop import BUDGET_POLICY, a_busy_morning, refund
from tests.support.people import ANA, BEN, OLA
from tests.support.purges import purge
from tests.system.browser.support import choose, press, preview_edit, sign_in


def tour(page, system):
    """Yields each page's name while `page` shows it."""
    yield from _signing_in(page, system)
    yield "inbox-empty"
    ids = a_busy_morning(system)
    link = next(url for mail in system.smtp.to(BEN) for url in mail.links if "/m/" in url)

    page.goto("/approvals")
    yield "inbox"
    page.goto("/approvals?q=zebra")
    yield "inbox-no-match"
    for name, review_id in ids.items():
        page.goto(f"/approvals/{review_id}")
        yield f"review-{name}"
    yield from _deciding(page, system, ids["refund"])
    system.decide(ids["mail"], "REJECTED", approver=BEN, reason="The depot reopens tomorrow")
    page.goto("/history")
    yield "history"
    yield from _budgeting(page, system)
    page.goto("/approvals/apr_missing")
    yield "not-found"

    sign_in(page, system, OLA)
    page.goto("/workflows")
    yield "workflows"
    page.get_by_role("link", name="My espresso machine").click()
    page.wait_for_url("**/workflows/default/*")
    yield "workflow"
    yield from _forking(page, system)
    page.goto("/workflows/default/wf-90124")
    yield "workflow-external"
    page.goto("/reports")
    yield "reports"
    yield from _auditing(page, system, ids["refund"])

    page.context.clear_cookies()
    page.goto(link)
    yield "link"
    system.advance("61m")
    page.reload()
    yield "link-expired"


def _signing_in(page, system):
    page.goto("/")
    yield "sign-in"
    page.get_by_label("Email address").fill(ANA)
    press(page, "Email me a link")
    yield "sign-in-sent"
    system.work()
    page.goto(system.smtp.to(ANA)[-1].links[0])
    yield "sign-in-confirm"
    press(page, "Sign in")


def _budgeting(page, system):
    system.change_policy(BUDGET_POLICY)
    first, covered = system.ask(refund(9000, "B-7")), system.ask(refund(6500, "B-8"))
    page.goto(f"/approvals/{first}?choice=budget")
    yield "budget-form"
    press(page, "Approve with a budget")
    system.work()
    page.goto(f"/approvals/{covered}")
    yield "review-covered"
    page.get_by_role("link", name="Open the budget").click()
    page.wait_for_url("**/budgets/*")
    yield "budget"
    press(page, "Revoke")
    page.goto("/budgets")
    yield "budgets"


def _forking(page, system):
    page.get_by_role("link", name="See the checkpoints").click()
    page.wait_for_url("**/checkpoints")
    yield "checkpoints"
    page.get_by_role("link", name="Checkpoint 1").click()
    page.wait_for_url("**/checkpoints/1")
    yield "checkpoint"
    page.get_by_label("A message to add").fill("A voucher would do.")
    press(page, "Fork")
    system.script(page.url.rpartition("/")[2], say("I will ask for a voucher instead."))
    system.work()
    page.reload()
    yield "fork"


def _auditing(page, system, approval_id):
    page.goto(f"/approvals/{approval_id}")
    page.get_by_role("link", name="The story of this call").click()
    page.wait_for_url("**/calls/*")
    yield "story"
    workflow_id = system.approval(approval_id).workflow_id
    purge(system, workflow_id)
    page.reload()
    yield "story-purged"
    page.goto(f"/workflows/default/{workflow_id}")
    yield "workflow-purged"


def _deciding(page, system, approval_id):
    page.goto(f"/approvals/{approval_id}?choice=reject")
    page.get_by_text("The conversation so far").click()
    yield "reject"
    choose(page, "Edit")
    page.get_by_label("cents").fill("sixty")
    press(page, "Preview the edit")
    expect(page.get_by_role("alert")).to_be_focused()
    expect(page.get_by_role("alert")).to_be_in_viewport()
    yield "edit-refused"
    page.get_by_label("cents").fill("6000")
    preview_edit(page, system)
    yield "edit-preview"
    press(page, "Confirm and approve")
    system.work()
    page.reload()
    yield "edited"
