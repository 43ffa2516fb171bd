from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from hitl.testing import call, say
from tests.support.apps.inbox_shop import MARKUP, POLICY, refund, wire
from tests.support.people import ANA, BEN, OLA
from tests.system.browser.support import SCREENS, choose, press, preview_edit, sign_in, sticks_out
from tests.system.browser.tour import tour


def test_every_page_is_accessible_and_fits_its_screen_in_light_and_dark(system, new_page):
    page, axe, faults = new_page(system), Axe(), {}

    for name in tour(page, system):
        page.evaluate(axe.axe_script)
        for screen, scheme in (("phone", "dark"), ("desktop", "light")):
            page.set_viewport_size(SCREENS[screen])
            page.emulate_media(color_scheme=scheme)
            found = page.evaluate("axe.run({resultTypes: ['violations']}).then(r => r.violations)")
            faults[name, screen] = [(each["id"], each["nodes"][0]["html"]) for each in found]
            faults[name, screen] += ["scrolls sideways"] * sticks_out(page)

    assert {where: found for where, found in faults.items() if found} == {}
    assert len(faults) > 40


def test_markup_in_any_field_stays_text(system, new_page):
    text = MARKUP + "w" * 200
    quoted = f"'''{MARKUP} '''"
    policy = POLICY.replace('"Mail to customers is read first"', quoted)
    system.change_policy(f"rejection_reasons = [{quoted}]\n{policy}")
    calls = [
        call("send_email", to=[f"{text}@example.com"], subject=text, body=f"{text}\n{text}"),
        call("update_page", path=text, old_text=f"a\n{text}", new_text=f"b\n{text}!"),
        call("annotate", count=1, data={text: [text]}),
        call("run_sql", query=f'drop table "{MARKUP.replace(chr(34), "")}"'),
        refund(order_id=text, card=f"{MARKUP} 4242"),
    ]
    asking = {"input": text, "requested_by": "'{{7*7}}&lt@example.com", "workflow_id": "w"}
    ids = system.run(
        call("lookup_order", order_id=text), [say(text), *calls], **asking
    ).pending_approvals
    link = system.link(BEN)
    page = new_page(system, "phone")

    def check(path=None):
        if path:
            page.goto(path)
        assert "<img src=x id=injected" in page.locator("main").text_content(), page.url
        assert page.locator("#injected").count() == 0 and not sticks_out(page), page.url

    check(link)
    sign_in(page, system, ANA)
    for path in ("/approvals", *(f"/approvals/{each}" for each in ids)):
        check(path)
    page.get_by_label("Comment").fill(text)
    press(page, "Reveal card")
    check()
    choose(page, "Edit")
    page.get_by_label("cents").fill(text)
    press(page, "Preview the edit")
    check()
    for label in ("cents", "order_id", "Comment"):
        expect(page.get_by_label(label)).to_have_value(text)
    page.get_by_label("cents").fill("6000")
    page.get_by_label("order_id").fill(f"{text}!")
    preview_edit(page, system)
    check()
    press(page, "Change it")
    choose(page, "Reject with a reason")
    page.get_by_label("Common reasons").select_option(index=1)
    press(page, "Reject")
    check()
    check(f"/approvals/{system.unknown_outcome(wire(text))}")
    check("/history")
    page.get_by_role("searchbox").fill(MARKUP)
    press(page, "Search")
    check()
    expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
    sign_in(page, system, OLA)
    check("/workflows")
    check("/workflows/default/w")
