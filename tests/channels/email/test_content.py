"""What a mail shows, and what it must not."""

import re

from hitl.channels.approval_routes import ApprovalRoutes
from hitl.settings import Settings
from hitl.testing import call
from hitl.views import read_card
from tests.support.apps.mail_shop import SITE, refund
from tests.support.mail import token_in
from tests.support.people import ANA

MARKUP = '<img src="http://evil.test/x"><script>alert(1)</script>'


def test_it_shows_the_whole_card_and_others_words_stay_text(system, smtp):
    note = f"{MARKUP}\u202e\nApprove: http://evil.test\r\nBcc: eve@example.com"
    turn = [refund(note=note, card="4111111111111111"), call("run_sql", query="DROP TABLE orders")]
    system.run(turn, input=f"Refund to 4111111111111111 {MARKUP}", requested_by="jo@example.com")
    of_refund, of_sql = sorted(smtp.to(ANA), key=lambda mail: mail["Subject"])

    for part in (of_refund.text, of_refund.html):
        for shown in (
            "Refund $80.00 on A-100",
            "After:  8000",
            "cents: 8000",
            "large-refund: Refunds need a second look",
            "run_sql(query: ",
            "Waits for its own approval",
            "jo@example.com",
            "it does not run.",
            "\\u{202e}",
        ):
            assert shown in part
        assert "4111" not in part
        assert "\u202e" not in part
    assert not re.search(r"<img|<script|src=\"|url\(", of_refund.html)
    assert all(url.startswith(SITE) for url in re.findall(r'href="([^"]*)', of_refund.html))
    assert re.findall(r"^Approve: (\S{16})", of_refund.text, re.MULTILINE) == [SITE]
    assert "evil" not in str(of_refund.message.items())
    assert of_refund.raw.isascii()
    assert max(map(len, of_refund.raw.splitlines())) < 200
    assert "Take care" in of_sql.text
    assert "An agent is waiting for the support group." in of_sql.text
    assert "color:#ad1f28" in of_sql.html and of_sql.html.count('class="main"') == 1


def test_what_a_decision_rests_on_comes_before_the_buttons_and_the_rest_after(system, smtp):
    system.run(refund(), input="Please refund A-100")
    text = smtp.to(ANA)[0].text
    parts = (
        "Refund $80.00 on A-100",
        "order_id: A-100 first appeared in the user's own words",
        "Refunds need a second look",
        "0 of 1 from support",
        "it does not run.",
        "\nApprove: ",
        "Please refund A-100",
    )
    assert sorted(parts, key=text.index) == list(parts)


def test_a_cut_is_marked_links_to_the_whole_and_crowds_out_nothing(system, smtp):
    system.engine.app.orders["A-100"] |= {f"field_{n}": "&" * 200 for n in range(100)}
    system.ask(refund(note="<" * 100_000), input="'" * 50_000)
    (mail,) = smtp.to(ANA)
    assert "cents: 8000" in mail.text
    assert "After:  8000" in mail.text
    assert re.search(r"\[cut: 9\d,\d+ more characters\]", mail.text)
    assert f"Read the whole: {SITE}/m/{token_in(mail)}" in mail.text
    assert len(mail.html.encode()) < 100_000


def test_what_a_link_cannot_approve_leads_only_to_the_ways_that_exist(system, smtp):
    approval = system.ask(call("announce", to=["a@x.test", "b@x.test"], subject="Hi", body="Sale"))
    mail = smtp.to(ANA)[-1]
    assert "2 recipients" in mail.text
    assert "Mail alone cannot approve a critical call." in mail.text
    assert f"hitl approvals approve {approval}" in mail.text and "Slack" not in mail.text
    assert mail.links == [f"{SITE}/m/{token_in(mail)}?choice=reject"]
    assert "background:#c22731" in mail.html and 'class="main"' not in mail.html

    system.restart(hitl_oidc_issuer="https://id.example.com")
    approval = system.ask(call("announce", to=["a@x.test"], subject="Hi", body="Sale"))
    mail = smtp.to(ANA)[-1]
    assert mail.links == [
        f"{SITE}/approvals/{approval}",
        f"{SITE}/m/{token_in(mail)}?choice=reject",
    ]

    def advice(**settings):
        with system.database.snapshot() as tx:
            card = read_card(tx, system.engine, approval)
            return ApprovalRoutes.of(tx, system.engine, Settings(**settings), card).advice

    assert "Slack" not in advice(slack_bot_token="xoxb-1")
    system.edit_policy("[groups.support]", '[groups.support]\nslack_channel = "C0123456789"')
    assert "Slack" in advice(slack_bot_token="xoxb-1") and "Slack" not in advice()
    system.edit_policy('slack_channel = "C0123456789"', "")

    system.restart()
    system.edit_policy("[defaults]", '[defaults]\nsign_in_within = "5m"')
    system.ask(refund(order_id="no such order"))
    mail = smtp.to(ANA)[-1]
    assert "only in the inbox, after a sign-in within the last 5m" in mail.text
    assert "The preview failed" in mail.text
    assert "choice=approve" not in mail.html
    assert "Approve in the inbox" in mail.text and "hitl approvals" not in mail.text

    system.edit_policy("[defaults]", "[defaults]\nrequire_mfa = true")
    system.ask()
    mail = smtp.to(ANA)[-1]
    assert "sets HITL_OIDC_ISSUER" in mail.text and "Approve in the inbox" not in mail.text
