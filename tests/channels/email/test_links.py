import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from itsdangerous import Signer

from hitl.channels.email.send_link import send_fresh_link
from hitl.errors import Conflict, Forbidden, RateLimited
from hitl.identity import review_links
from hitl.runtime.sweep import delete_expired_rows
from hitl.store.tables import MailRow, ReviewLinkRow
from tests.support.apps.mail_shop import ANA, BEN, CAT, refund, token_in


def spend(office, link):
    with office.database.transaction() as tx:
        return review_links.mark_used(tx, link)


def test_a_link_is_one_persons_for_one_review_once(office, smtp):
    approval = office.ask()
    ana, ben = (token_in(smtp.to(each)[0]) for each in (ANA, BEN))
    link = office.link(ana)
    assert (link.review_id, link.tenant, link.email) == (approval, "default", ANA)
    assert ana not in str([office.rows(MailRow), office.rows(ReviewLinkRow)])

    signer = Signer("k" * 32, f"link {approval} {ANA}", ".", "hmac", hashlib.sha256)
    assert signer.validate(ana)
    assert not signer.validate(ben)
    for other in (signer.sign("another").decode(), ana[:-1], "", "\0\ud800"):
        assert office.link(other) is None

    with ThreadPoolExecutor(6) as threads:
        assert sum(threads.map(lambda _: spend(office, link), range(6))) == 1
    assert (office.link(ana).state, office.link(ben).state) == ("used", "live")
    with office.database.transaction() as tx:
        review_links.mark_unused(tx, link)
    assert office.link(ana).state == "live"

    office.h.decide(approval, "REJECTED", approver=CAT)
    assert office.link(ana).state == "expired"
    assert not spend(office, link)


def test_links_outlive_the_key_that_signed_them_even_between_two_tries(office, smtp):
    smtp.replies = ["451 Lost"]
    office.ask()
    office.restart(hitl_secret_key="another key altogether")
    office.h.advance("5s")
    tokens = set(map(token_in, smtp.to(ANA)))
    assert [office.link(each).state for each in tokens] == ["live", "live"]


def test_a_stale_link_brings_a_fresh_one_while_that_is_of_use(office, smtp):
    approval = office.ask(refund(200000))
    office.h.advance("61m")
    stale = office.link(token_in(smtp.to(ANA)[0]))
    assert stale.state == "expired"
    assert not spend(office, stale)

    for _ in range(3):
        send_fresh_link(office.engine, stale)
    with pytest.raises(RateLimited, match="again in 5 minutes"):
        send_fresh_link(office.engine, stale)
    office.h.advance("1s")
    assert len(smtp.to(ANA)) == 2 + 3
    assert office.link(token_in(smtp.to(ANA)[-1])).state == "live"

    office.h.decide(approval, "APPROVED", approver=ANA)
    with pytest.raises(Forbidden, match="answered this already"):
        send_fresh_link(office.engine, stale)
    office.h.decide(approval, "APPROVED", approver=BEN)
    with pytest.raises(Conflict, match="closed"):
        send_fresh_link(office.engine, stale)


def test_only_what_belongs_to_long_closed_reviews_is_tidied(office):
    office.h.decide(office.ask(refund(order_id="flaky")), "APPROVED", approver=ANA)
    office.h.advance("31d")
    delete_expired_rows(office.engine)
    for table in (MailRow, ReviewLinkRow):
        assert {row.review_id[:3] for row in office.rows(table)} == {"res"}
