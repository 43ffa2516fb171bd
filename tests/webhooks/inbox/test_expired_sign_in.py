"""An answer that is sent after the sign-in has expired."""

import secrets

from hitl.identity import sessions
from tests.support.apps.inbox_shop import CARD, refund
from tests.support.people import ANA, BEN
from tests.webhooks.inbox.test_similar import ask_refunds, offered, send, statuses, table_of


def sign_in(system, browser, email, path):
    with system.database.transaction() as tx:
        link = sessions.create_link(tx, email, path)
    return browser.get(link).send()


def expire(browser):
    browser.client.delete_cookie("hitl_session")


def test_it_does_not_count_and_comes_back_as_typed_once(system, ana):
    approval_id = system.ask(refund())
    page = ana.get(f"/approvals/{approval_id}", **{"from": "/approvals?q=refund"})
    expire(ana)

    late = page.send("reject", reason="Not\nagain", do_not_retry="on")

    assert late.status == 403 and "did not count" in late and "comes back as you typed" in late
    assert system.approval(approval_id).status == "PENDING"
    back = sign_in(system, ana, ANA, page.path)
    assert "did not count" in back and system.approval(approval_id).status == "PENDING"
    typed = [back.form[name] for name in ("choice", "reason", "do_not_retry")]
    assert typed == ["reject", "Not\r\nagain", "on"]
    assert ana.get(page.path).form["reason"] == ""
    assert "You rejected this" in back.send("reject")


def test_it_never_goes_to_another_person_or_counts_as_theirs(system, ana):
    page = ana.open(system.ask(refund()))
    expire(ana)
    page.send("reject", reason="Ana's doubts")

    bens = sign_in(system, ana, BEN, page.path)

    assert "doubts" not in bens.html and bens.form["choice"] == "approve"
    assert (page.send("approve").status, system.work()) == (409, [])
    assert "doubts" not in sign_in(system, ana, ANA, page.path).html


def test_a_masked_value_is_not_kept_and_a_long_text_is_shown_instead(system, ana):
    page = ana.open(system.ask(refund(card=CARD)))
    expire(ana)
    page.send("edit", params={"cents": "6000", "card": "5555-5555"})
    back = sign_in(system, ana, ANA, page.path)
    assert [back.form[name] for name in ("choice", "param.cents")] == ["edit", "6000"]
    assert "5555-5555" not in back.html

    expire(ana)
    long = secrets.token_hex(5000)
    late = back.send("edit", params={"order_id": long}, reason="Typo")
    assert long in late and "comes back" not in late
    assert sign_in(system, ana, ANA, page.path).form["reason"] == "Typo"


def test_any_other_form_says_that_it_did_not_count(system, ana):
    page = ana.get("/budgets")
    expire(ana)

    assert "That did not count" in page.send(to="/budgets/bud_1/revoke")


def test_a_table_comes_back_with_its_ticks_and_still_set_to_reject(system, ana):
    ids = ask_refunds(system, 8000, 8100, 8200)
    page = table_of(system, ana, ids[0])
    expire(ana)

    late = send(page, "reject", list(offered(page).values())[1:], reason="Duplicates")

    assert late.status == 403 and "comes back as you typed" in late
    back = sign_in(system, ana, ANA, page.path)
    assert "did not count" in back and "<details open>" in back.html
    assert (list(offered(back, ticked=True)), back.form["reason"]) == (ids[1:], "Duplicates")
    assert statuses(system, ids) == ["PENDING"] * 3


def test_a_table_does_not_count_as_the_answer_of_whoever_signed_in_since(system, ana):
    ids = ask_refunds(system, 8000, 8100)
    page = table_of(system, ana, ids[0])
    sign_in(system, ana, BEN, page.path)

    assert send(page, "approve").status == 409
    assert statuses(system, ids) == ["PENDING"] * 2
