from hitl.testing import call
from tests.support.apps.inbox_shop import CARD, POLICY, refund, wire
from tests.support.people import ANA, BEN, ZED
from tests.support.system import together


def test_opening_a_link_decides_nothing_and_its_form_decides_once(mailing):
    approval_id = mailing.ask(refund(card=CARD))
    link, bens, reader = mailing.link(ANA), mailing.link(BEN), mailing.stranger()

    assert reader.client.head(link).status_code == 200
    page = reader.get(link, choice="reject", answer="approve")
    assert (page.form["choice"], mailing.approval(approval_id).status) == ("reject", "PENDING")
    assert "Set-Cookie" not in page.response.headers and CARD not in page.send(reveal="card").html
    assert page.response.headers["Referrer-Policy"] == "same-origin"

    assert "too long" in page.send("reject", reason="x" * 3001).alert
    answers = together(
        *[lambda: mailing.stranger().post(link, page.form | {"answer": "approve"})] * 4
    )
    assert sorted(each.status for each in answers) == [200, 410, 410, 410]
    assert len(mailing.work()) == 1
    assert [(each.approver, each.via) for each in mailing.approval(approval_id).decisions] == [
        (ANA, "EMAIL")
    ]

    used, overtaken = reader.get(link), reader.post(bens, {"answer": "reject", "reason": "Wait!"})
    assert "You approved this" in used and "was approved" in overtaken and "Wait!" in overtaken
    assert "The call succeeded." in used and "icon good" in used.html
    twice = page.send("reject", reason="On second thoughts")
    assert "did not count" in twice.alert and "icon good" not in twice.html
    for dead in (used, overtaken):
        assert "A-100" not in dead.html and "Mail me a new link" not in dead


def test_mail_alone_rejects_edits_and_resolves_but_approves_nothing_critical(mailing):
    def page():
        return mailing.stranger().get(mailing.link(ANA))

    mailing.ask(refund())
    edited = page().edit({"cents": "6000"})
    assert "You edited and approved this" in edited and "The call succeeded" not in edited
    assert mailing.work()[0]["cents"] == 6000
    assert "The call succeeded" in mailing.stranger().get(edited.path)

    call_id = mailing.run(wire()).calls[0].call_id
    assert "You said that it happened" in page().send("it_happened", reason="On the statement")
    assert mailing.call(call_id).status == "SUCCEEDED"

    mailing.ask(call("run_sql", query="drop table orders"))
    critical = page()
    assert "Mail alone cannot approve" in critical and critical.buttons == ["reject"]
    assert critical.send("approve", reason="Looks fine").status == 403
    rejected = critical.send("reject", reason="No")
    assert "You rejected this" in rejected and "The call will not run" in rejected
    assert "icon bad" in rejected.html


def test_a_used_link_says_so_if_the_call_was_asked_about_again(mailing):
    approval_id = mailing.ask(refund(order_id="busy"))
    link, reader, ana = mailing.link(ANA), mailing.stranger(), mailing.person(ANA)
    assert "The call has not run yet" in reader.get(link).send("approve")
    mailing.ran.append("Something else")
    assert mailing.work() == ["Something else"]

    used = reader.get(link)
    assert "did not run on that approval" in used and "approval of a newer request" in used
    assert "icon warn" in used.html and "busy" not in used.html
    assert "outcome warn" in ana.open(approval_id).html

    assert "icon good" in reader.get(mailing.link(ANA)).send("approve").html
    assert len(mailing.work()) == 2 and "The call ran later" in reader.get(link)


def test_a_stale_link_shows_no_params_and_offers_a_fresh_one(mailing):
    mailing.ask(refund())
    link, reader = mailing.link(ANA), mailing.stranger()
    page = reader.get(link)
    mailing.advance("61m")

    stale = page.send("approve", reason="Back from lunch")
    assert (stale.status, mailing.work()) == (410, [])
    assert "This link has expired" in stale and "Back from lunch" in stale
    assert "A-100" not in stale.html and "$80" not in stale.html
    assert "A new link is on its way" in reader.post(f"{link}/renew", {})
    fresh = mailing.link(ANA)
    assert 429 in [reader.post(f"{link}/renew", {}).status for _ in range(10)]

    assert "You approved this" in reader.get(fresh).send("approve")
    sent = len(mailing.work()), len(mailing.smtp.mails)
    assert "A new link" not in reader.post(f"{link}/renew", {})
    assert (len(mailing.work()), len(mailing.smtp.mails)) == sent


def test_a_link_is_worth_nothing_if_altered_or_once_its_person_has_left(mailing):
    mailing.ask(refund())
    link, reader = mailing.link(ANA), mailing.stranger()
    page = reader.get(link)

    for wrong in (link[:-2], "/m/%00"):
        assert "This link is not one of ours" in page.send("approve", to=wrong)
        assert reader.post(f"{wrong}/renew", {}).status == 404
    mailing.change_policy(POLICY.replace(ANA, ZED))
    for gone in (reader.get(link), page.send("approve")):
        assert gone.status == 403 and "no longer a reviewer" in gone and "A-100" not in gone.html
    assert mailing.work() == []
