import re

import pytest

from hitl.identity import sessions
from hitl.runtime.sweep import delete_expired_rows
from hitl.store.tables import MailRow, RateLimitRow, SessionRow, SignInLinkRow
from hitl_webhooks.inbox.signin import sign_in_url
from tests.support.apps.mail_shop import SITE
from tests.support.mail import path_of, submit
from tests.support.people import ANA, BEN, FAY, OLA
from tests.support.statements import overheard, statements


def ask_for_link(browser, address, client="8.8.8.8", **fields):
    headers = {"X-Forwarded-For": client}
    return submit(browser, "/sign-in", "/sign-in", headers, email=address, **fields)


def link_for(system, address):
    with system.database.transaction() as tx:
        return sessions.create_link(tx, address)


def signed_in(system, address):
    browser, link = system.new_web_process(), link_for(system, address)
    assert submit(browser, link, link).status_code == 303
    return browser


def is_in(browser):
    return {200: True, 303: False}[browser.get("/approvals").status_code]


def test_a_mailed_link_signs_in_once_by_its_form_and_leads_back(system, smtp, caplog):
    caplog.set_level("INFO")
    browser = system.new_web_process()
    assert browser.get("/approvals?q=a").location == "/sign-in?next=/approvals?q%3Da"
    ask_for_link(browser, " Ana@Example.com", next="/approvals?q=a")
    assert smtp.mails == []  # That is the job's work.
    system.advance("1s")
    (url,) = smtp.to(ANA)[0].links
    assert url.startswith(SITE)  # The request's Host was localhost.

    phone, link = system.new_web_process(), path_of(url)
    assert (phone.head(link).status_code, phone.get(link).status_code) == (200, 200)
    assert phone.post(link).status_code == 400
    assert not is_in(phone)
    assert submit(phone, link, link).location == "/approvals?q=a"
    assert is_in(phone)

    again = submit(browser, "/sign-in", link)
    assert (again.status_code, is_in(browser)) == (410, False)
    assert "used already" in again.text
    assert f'value="{ANA}"' in again.text
    assert browser.get(link[:-1]).status_code == 404
    kept = str([system.rows(SessionRow), system.rows(SignInLinkRow), *map(vars, caplog.records)])
    assert link.rpartition("/")[2] not in kept
    assert phone.get_cookie("hitl_session").value not in kept


def test_members_and_strangers_get_the_same_answers_for_the_same_work(system):
    browser = system.new_web_process()

    def attempts(address):
        with overheard(system.database) as trips:
            answers = [ask_for_link(browser, address) for _ in range(4)]
        pages = [re.sub(rf'{address}|"csrf_token" value="[^"]+"', "", a.text) for a in answers]
        return [each.status_code for each in answers], pages, statements(trips)

    with system.database.transaction():  # The first on a connection also checks for a restore.
        pass
    member = attempts(FAY)
    assert member == attempts("eve@example.com")
    assert member[0] == [200, 200, 200, 429]
    ask_for_link(browser, OLA)
    system.advance("1s")
    assert system.smtp.recipients() == [FAY, FAY, FAY, OLA]

    for wrong in ("", "ana", f"{ANA}, {BEN}", f"{ANA}\nBcc: x", "\0@x", "<b>@x"):
        answer = ask_for_link(browser, wrong)
        assert answer.status_code == 422
        assert "<b>" not in answer.text


def test_limits_hold_across_processes_and_lock_nobody_out(system, smtp):
    one, other = system.new_web_process(), system.new_web_process()
    for number in range(20):
        address = ANA if number < 3 else f"guess{number}@example.com"
        assert ask_for_link(one, address, f"9.9.9.{number}, 8.8.8.8, 10.0.0.1").status_code == 200
    refused = ask_for_link(other, BEN)
    assert refused.status_code == 429
    assert 0 < int(refused.headers["Retry-After"]) <= 300
    assert ask_for_link(other, BEN, "8.8.4.4").status_code == 200

    system.advance("4m")
    assert ask_for_link(other, ANA, "8.8.4.4").status_code == 429
    link = path_of(smtp.to(ANA)[-1].links[0])
    assert submit(other, link, link).status_code == 303
    system.advance("1m")
    assert ask_for_link(one, ANA).status_code == 200


@pytest.mark.parametrize(
    ("peer", "forwarded_for"),
    [("10.0.0.1", None), ("10.0.0.1", "10.0.0.2"), ("8.8.8.8", "9.9.9.9")],
)
def test_clients_that_cannot_be_told_apart_do_not_lock_each_other_out(system, peer, forwarded_for):
    browser = system.new_web_process()
    browser.environ_base["REMOTE_ADDR"] = peer
    headers = {"X-Forwarded-For": forwarded_for} if forwarded_for else {}

    def ask(address):
        return submit(browser, "/sign-in", "/sign-in", headers, email=address).status_code

    assert {ask(f"guess{number}@example.com") for number in range(25)} == {200}
    for address in (ANA, "eve@example.com"):
        assert [ask(address) for _ in range(4)] == [200, 200, 200, 429]

    assert len(system.rows(MailRow)) == 20 + 3
    system.advance("1s")
    assert system.smtp.recipients() == [ANA] * 3


def test_a_session_ends_at_sign_out_at_its_time_or_with_membership(system):
    ana, ben, fay = (signed_in(system, each) for each in (ANA, BEN, FAY))
    stolen = ana.get_cookie("hitl_session").value
    assert ana.post("/sign-out").status_code == 400
    assert ana.get("/sign-out").status_code == 405
    assert "signed out" in ana.get(submit(ana, "/sign-in", "/sign-out").location).text
    ana.set_cookie("hitl_session", stolen)
    assert not is_in(ana)
    events = [(e.event, e.via) for e in system.audit() if e.actor == ANA]
    assert events == [("session.started", "WEB"), ("session.ended", "WEB")]

    link = link_for(system, FAY)
    system.edit_policy(FAY, "gus@example.com")
    assert not is_in(fay)
    assert submit(fay, link, link).status_code == 403

    link = link_for(system, ANA)
    ask_for_link(ana, ANA)
    system.advance("16m")
    assert "has expired" in submit(ana, "/sign-in", link).text
    assert is_in(ben)
    system.advance("12h")
    assert not is_in(ben)
    system.advance("1d")
    delete_expired_rows(system.engine)
    assert [system.rows(each) for each in (SessionRow, SignInLinkRow, RateLimitRow)] == [[]] * 3


def test_next_leads_only_within_the_site(system):
    with system.new_web_process().application.test_request_context():
        for away in ("//evil.test", "/\\evil.test", "/\t/evil.test", "http://evil.test", "", "/\n"):
            assert sign_in_url(away) == "/sign-in?next=/approvals"
        assert sign_in_url("/history", fresh=True) == "/sign-in?next=/history&fresh=1"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_pages_are_confined_and_cookies_are_secure_on_https(system, scheme):
    system.restart(hitl_public_url=f"{scheme}://hitl.test")
    browser, link = system.new_web_process(), link_for(system, ANA)
    page = browser.get(link)
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert page.headers["Cache-Control"] == "no-store"
    for cookie in (page.headers["Set-Cookie"], submit(browser, link, link).headers["Set-Cookie"]):
        assert "HttpOnly" in cookie
        assert "SameSite=Lax" in cookie
        assert ("Secure" in cookie) == cookie.startswith("__Host-") == (scheme == "https")
    assert browser.post("/v1/agent/workflows", json={}).status_code == 401  # Not CSRF's 400.
    assert "I typed &lt;this" in browser.post("/sign-out", data={"reason": "I typed <this"}).text


def test_with_nothing_set_up_the_pages_say_what_to_do(system):
    system.restart(smtp_url=None, hitl_mail_from=None)
    assert "hitl sign-in" in system.new_web_process().get("/sign-in").text
    assert system.new_web_process().get("/sign-in/oidc").status_code == 404
    system.restart(smtp_url=None, hitl_mail_from=None, hitl_secret_key=None)
    browser = system.new_web_process()
    for page in map(browser.get, ("/approvals", "/sign-in", "/m/token")):
        assert page.status_code == 503
        assert "HITL_SECRET_KEY" in page.text
    assert browser.get("/static/base.css").status_code == 200
    assert browser.get("/v1/agent/workflows").status_code == 401
