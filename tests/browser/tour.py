"""Every page of the inbox in turn, for the accessibility check and for screenshots."""

from playwright.sync_api import expect

from tests.browser.stage import choose, press, sign_in
from tests.inbox.shop import ANA, BEN, OLA, a_busy_morning


def tour(page, office):
    """Yields each page's name while `page` shows it."""
    yield from _signing_in(page, office)
    yield "inbox-empty"
    ids = a_busy_morning(office)
    link = next(url for mail in office.smtp.to(BEN) for url in mail.links if "/m/" in url)

    page.goto("/approvals")
    yield "inbox"
    page.goto("/approvals?q=zebra")
    yield "inbox-no-match"
    for name, review_id in ids.items():
        page.goto(f"/approvals/{review_id}")
        yield f"review-{name}"
    yield from _deciding(page, office, ids["refund"])
    office.decide(ids["mail"], "REJECTED", approver=BEN, reason="The depot reopens tomorrow")
    page.goto("/history")
    yield "history"
    page.goto("/approvals/apr_missing")
    yield "not-found"

    sign_in(page, office, OLA)
    page.goto("/workflows")
    yield "workflows"
    page.get_by_role("link", name="My espresso machine").click()
    page.wait_for_url("**/workflows/default/*")
    yield "workflow"
    page.goto("/workflows/default/wf-90124")
    yield "workflow-external"

    page.context.clear_cookies()
    page.goto(link)
    yield "link"
    office.advance("61m")
    page.reload()
    yield "link-expired"


def _signing_in(page, office):
    page.goto("/")
    yield "sign-in"
    page.get_by_label("Email address").fill(ANA)
    press(page, "Email me a link")
    yield "sign-in-sent"
    office.work()
    page.goto(office.smtp.to(ANA)[-1].links[0])
    yield "sign-in-confirm"
    press(page, "Sign in")


def _deciding(page, office, approval_id):
    page.goto(f"/approvals/{approval_id}?choice=reject")
    page.get_by_text("The conversation so far").click()
    yield "reject"
    choose(page, "Edit")
    page.get_by_label("cents").fill("sixty")
    press(page, "Save and approve")
    expect(page.get_by_role("alert")).to_be_focused()
    expect(page.get_by_role("alert")).to_be_in_viewport()
    yield "edit-refused"
    page.get_by_label("cents").fill("6000")
    press(page, "Save and approve")
    office.work()
    page.reload()
    yield "edited"
