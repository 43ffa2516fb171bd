"""The mails about a budget."""

import sqlalchemy as sa

from hitl.audit import Actor
from hitl.engine.budgets import revoke
from hitl.schemas.enums import Via
from hitl.store.tables import MailRow
from tests.support.apps.mail_shop import SITE, refund
from tests.support.people import ANA, BEN

REASON = 'reason = "Refunds need a second look"'
BUDGET = 'budget = { per = "params.note", calls = 50, within = "8h" }'


def test_reviewers_get_one_mail_for_a_grant_and_one_for_a_revocation(system, smtp):
    system.edit_policy(REASON, f"{REASON}\n{BUDGET}")
    note = "<b>Hi</b>"
    asked = system.ask(refund(note=note))
    terms = {"calls": 20, "within": "2h"}
    budget_id = system.decide(asked, "APPROVED", approver=ANA, budget=terms).budget_id
    assert not system.run(refund(note=note)).pending_approvals
    for _ in range(2):
        revoke(system.engine, "default", budget_id, Actor(ANA, Via.WEB))
        system.advance("1m")

    _, granted, revoked = smtp.to(BEN)
    assert granted["Subject"] == f"Budget granted: refund [{budget_id[-6:]}]"
    assert "0 of 20 calls" in granted.text and "1 of 20 calls" in revoked.text
    assert "ana@example.com revoked it" in revoked.text
    assert granted.links == revoked.links == [f"{SITE}/budgets/{budget_id}"]
    assert note in granted.text and note not in granted.html
    assert smtp.to("mia@example.com") == []
    with system.database.transaction() as tx:
        assert "Hi" not in str([mail.details for mail in tx.all(sa.select(MailRow))])
