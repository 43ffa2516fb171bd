import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from itsdangerous import Signer

from hitl.channels.email.send_link import send_fresh_link
from hitl.errors import Conflict, Forbidden, RateLimited
from hitl.identity import review_links
from hitl.runtime.sweep import delete_expired_rows
from hitl.store.tables import MailRow, ReviewLinkRow
from tests.support.apps.mail_shop import refund
from tests.support.mail import read_link, token_in
from tests.support.people import ANA, BEN, CAT


def spend(system, link):
    with system.database.transaction() as tx:
        return review_links.mark_used(tx, link)


def test_a_link_is_one_persons_for_one_review_once(system, smtp):
    approval = system.ask()
    ana, ben = (token_in(smtp.to(each)[0]) for each in (ANA, BEN))
    link = read_link(system, ana)
    assert (link.review_id, link.tenant, link.email) == (approval, "default", ANA)
    assert ana not in str([system.rows(MailRow), system.rows(ReviewLinkRow)])

    signer = Signer("k" * 32, f"link {approval} {ANA}", ".", "hmac", hashlib.sha256)
    assert signer.validate(ana)
    assert not signer.validate(ben)
    for other in (signer.sign("another").decode(), ana[:-1], "", "\0\ud800"):
        assert read_link(system, other) is None

    with ThreadPoolExecutor(6) as threads:
        assert sum(threads.map(lambda _: spend(system, link), range(6))) == 1
    assert (read_link(system, ana).state, read_link(system, ben).state) == ("used", "live")
    with system.database.transaction() as tx:
        review_links.mark_unused(tx, link)
    assert read_link(system, ana).state == "live"

    system.decide(approval, "REJECTED", approver=CAT)
    assert read_link(system, ana).state == "expired"
    assert not spend(system, link)


def test_links_outlive_the_key_that_signed_them_even_between_two_tries(system, smtp):
    smtp.replies = ["451 Lost"]
    system.ask()
    system.restart(hitl_secret_key="another key altogether")
    system.advance("5s")
    tokens = set(map(token_in, smtp.to(ANA)))
    assert [read_link(system, each).state for each in tokens] == ["live", "live"]


def test_a_stale_link_brings_a_fresh_one_while_that_is_of_use(system, smtp):
    approval = system.ask(refund(200000))
    system.advance("61m")
    stale = read_link(system, token_in(smtp.to(ANA)[0]))
    assert stale.state == "expired"
    assert not spend(system, stale)

    for _ in range(3):
        send_fresh_link(system.engine, stale)
    with pytest.raises(RateLimited, match="again in 5 minutes"):
        send_fresh_link(system.engine, stale)
    system.advance("1s")
    assert len(smtp.to(ANA)) == 2 + 3
    assert read_link(system, token_in(smtp.to(ANA)[-1])).state == "live"

    system.decide(approval, "APPROVED", approver=ANA)
    with pytest.raises(Forbidden, match="answered this already"):
        send_fresh_link(system.engine, stale)
    system.decide(approval, "APPROVED", approver=BEN)
    with pytest.raises(Conflict, match="closed"):
        send_fresh_link(system.engine, stale)


def test_only_what_belongs_to_long_closed_reviews_is_tidied(system):
    system.decide(system.ask(refund(order_id="flaky")), "APPROVED", approver=ANA)
    system.advance("31d")
    delete_expired_rows(system.engine)
    for table in (MailRow, ReviewLinkRow):
        assert {row.review_id[:3] for row in system.rows(table)} == {"res"}
