import re

from playwright.sync_api import expect

from hitl.engine.workflows import lifecycle
from hitl.records.workflows import by_id
from hitl.testing import call
from tests.support.apps.inbox_shop import ANA, BEN, CARD, OLA, mail, refund, wire
from tests.support.fakes.oidc import FakeProvider
from tests.system.browser.support import choose, press, serving, sign_in


def says(page, heading):
    expect(page.get_by_role("heading", name=heading)).to_be_visible()


def test_a_reviewer_signs_in_by_mail_and_works_through_the_inbox(office, new_page, screen):
    body, subject = "\nDear Dana,\n\n  it is late. \n", "One\r\ntwo \u202e\0"
    lost = office.begin(wire()).calls[0]
    office.ask(call("send_email", to=["dana@example.com"], subject=subject, body=body))
    approved, rejected = office.ask(refund(card=CARD)), office.ask(refund(9000))
    page = new_page(office, screen)

    page.goto(f"/approvals/{approved}")
    page.get_by_label("Email address").fill(ANA)
    press(page, "Email me a link")
    office.work()
    page.goto(office.smtp.to(ANA)[-1].links[0])
    press(page, "Sign in")

    if screen == "phone":
        page.get_by_role("link", name="Decide").tap()
    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_in_viewport()
    page.get_by_label("Comment").fill("Seen the photos")
    press(page, "Reveal card")
    expect(page.get_by_text(CARD)).to_be_visible()
    press(page, "Approve")
    says(page, "You approved this")
    assert office.approval(approved).decisions[0].reason == "Seen the photos"
    assert office.work()[-1]["card"] == CARD

    page.get_by_role("link", name="Next request").click()
    choose(page, "It happened")
    page.get_by_label("What did you check?").fill("It is on the statement")
    press(page, "It happened")
    assert office.call(lost.call_id).status == "SUCCEEDED"

    page.get_by_role("link", name="Next request").click()
    choose(page, "Edit")
    page.get_by_label("to", exact=True).fill('["lee@example.com"]')
    page.get_by_label("to", exact=True).press("Enter")  # It must not approve anything.
    press(page, "Save and approve")
    assert office.work()[-1] == {"to": ["lee@example.com"], "subject": subject, "body": body}

    page.get_by_role("link", name="Next request").click()
    page.get_by_role("radio", name="Approve").press("ArrowRight")
    choose(page, "This is against our policy")
    page.get_by_label("Do not retry").check()
    press(page, "Reject")
    says(page, "You rejected this")
    assert "not be tried again" in office.call(office.approval(rejected).call_id).reason

    page.get_by_role("link", name="Next request").click()
    says(page, "Nothing is waiting for you")
    press(page, "Sign out")
    page.goto("/history")
    says(page, "Sign in")


def test_mailed_links_do_the_whole_job_with_no_script_and_no_cookie(office, new_page, screen):
    page = new_page(office, screen, java_script_enabled=False)

    def follow(choice):
        office.work()
        page.goto(next(url for url in office.smtp.to(ANA)[-1].links if choice in url))

    office.ask(refund())
    follow("choice=approve")
    expect(page.get_by_text(re.compile(r"\d UTC")).first).to_be_visible()
    press(page, "Approve")
    says(page, "You approved this")

    office.ask(refund())
    follow("choice=reject")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    page.get_by_label("In your own words").fill("Too much")
    press(page, "Reject")
    says(page, "You rejected this")

    office.ask(mail())
    office.advance("3h")
    follow("/m/")
    says(page, "This request is closed")

    office.ask(refund())
    office.advance("90m")
    follow("/m/")
    press(page, "Mail me a new link")
    follow("/m/")
    choose(page, "Edit")
    page.get_by_label("cents").fill("6000")
    press(page, "Save and approve")
    assert [each["cents"] for each in office.work()] == [8000, 6000]

    office.lose(wire())
    follow("choice=it_did_not_happen")
    page.get_by_label("What did you check?").fill("Not on the statement")
    press(page, "It did not happen")
    says(page, "You said that it did not happen")
    assert page.context.cookies() == []


def test_an_admin_retries_and_cancels(office, new_page, screen):
    office.ask(refund(), input="Refund Dana", workflow_id="w")
    with office.engine.lock(by_id("default", "w")) as locked:
        lifecycle.fail(locked, "The model refused", "It was busy.")
    page = new_page(office, screen)
    sign_in(page, office, OLA)

    page.goto("/workflows")
    page.get_by_label("Status").select_option("Failed")
    press(page, "Search")
    page.get_by_role("link", name="Refund Dana").click()
    press(page, "Retry")
    expect(page.get_by_text("Workflow retried")).to_be_visible()
    page.get_by_text("Cancel…").click()
    press(page, "Cancel this workflow")

    assert office.workflow("w").status == "CANCELLED"


def test_a_critical_call_leads_through_the_provider_and_back(database, tmp_path, new_page):
    with FakeProvider() as provider, serving(database, tmp_path, **provider.settings) as office:
        provider.add_user("ana", email=ANA, email_verified=True)
        approval_id = office.ask(call("run_sql", query="drop table carts"))
        page = new_page(office, "phone")
        sign_in(page, office, ANA)

        page.goto(f"/approvals/{approval_id}")
        page.get_by_label("Reason (required)").fill("Nothing reads it")
        page.get_by_role("link", name="Sign in again").click()
        page.get_by_role("link", name="Sign in with").click()
        page.locator("input[name=sub]").fill("ana")
        page.locator("input[name=sub]").press("Enter")
        expect(page.get_by_label("Reason (required)")).to_have_value("Nothing reads it")
        press(page, "Approve")

        assert office.work() == [{"query": "drop table carts"}]


def test_a_line_that_wraps_keeps_its_indent(office, new_page):
    long = "remove(" + "every_file_in_the_folder, " * 4 + ")  # and " + "x" * 60
    body = f"if sure:\n        {long}\n\n    {long}\n"
    asked = office.ask(call("send_email", to=["dana@example.com"], subject="Code", body=body))
    page = new_page(office, "phone")
    sign_in(page, office, ANA)
    page.goto(f"/approvals/{asked}")

    block = page.locator("pre.lines").first
    assert block.text_content() == body
    lines = block.locator("> span > :last-child").all()
    top, deep, _, shallow = (line.bounding_box() for line in lines)
    assert top["x"] < shallow["x"] < deep["x"]
    assert deep["height"] > top["height"]


def test_a_draft_is_for_its_author_alone_and_goes_at_sign_out(office, new_page):
    path = f"/approvals/{office.ask(refund())}"
    page = new_page(office)
    comment = page.get_by_label("Comment")
    sign_in(page, office, ANA)
    page.goto(path)
    comment.fill("Ana's doubts")
    page.reload()
    expect(comment).to_have_value("Ana's doubts")

    sign_in(page, office, BEN)  # As when her session has run out.
    page.reload()
    expect(comment).to_have_value("")

    comment.fill("Ben's doubts")
    press(page, "Sign out")
    assert page.evaluate("sessionStorage.length") == 0
