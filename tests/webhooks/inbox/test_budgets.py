import pytest

from hitl.schemas.resources import BudgetOffer
from hitl_webhooks.inbox.budget_form import BadTerms, BudgetForm
from tests.support.apps.inbox_shop import BUDGET_POLICY, mail, refund
from tests.support.people import ANA, BEN, FAY

LIMITS = {"rule": "r", "group": "g", "calls": 500, "total": 20_000, "within": "90m"}
OFFER = BudgetOffer(**LIMITS, amount_name="params.usd", amount=0.1, per=None, proposed=None)
TYPED = {"budget.calls": "200", "budget.each": "99.5", "budget.total": "12,000"}


def test_the_form_starts_small_and_offers_only_what_the_rule_allows():
    form = BudgetForm(OFFER)

    assert form.initial == {"calls": "10", "each": "0.1", "total": "1.0", "within": "1h"}
    assert list(form.durations.values()) == ["15 minutes", "30 minutes", "hour", "90 minutes"]
    terms = form.parse(TYPED | {"budget.within": "1h"})
    assert terms == {"calls": 200, "each": 99.5, "total": 12_000, "within": "1h", "rule": "r"}


@pytest.mark.parametrize(
    ("name", "text"),
    [("calls", "1.5"), ("calls", "501"), ("each", "1,50"), ("each", "-1"), ("total", "")],
)
def test_a_term_that_cannot_be_used_is_named(name, text):
    with pytest.raises(BadTerms) as refusal:
        BudgetForm(OFFER).parse(TYPED | {f"budget.{name}": text})
    assert list(refusal.value.problems) == [f"budget.{name}"]


def test_a_budget_is_granted_followed_and_revoked_in_the_inbox(mailing):
    mailing.change_policy(BUDGET_POLICY)
    ana, ben, fay = (mailing.person(each) for each in (ANA, BEN, FAY))
    page = ana.open(mailing.ask(refund()))
    assert "budget" not in mailing.stranger().get(mailing.link(ANA)).buttons
    assert "budget" not in ana.open(mailing.ask(mail())).buttons
    assert "Approve this, and up to more like it, at most each and in all, in the next" in page
    assert "Amounts are in cents. This call has 8,000." in page
    assert "starting with those that already wait. It answers only the rule large-refund" in page

    refused = page.send("budget", **{"budget.calls": "501"})
    assert "up to 500" in refused.alert and mailing.work() == []
    assert (refused.form["choice"], refused.form["budget.calls"]) == ("budget", "501")
    granted = refused.send("budget", **{"budget.calls": "3", "from": "/approvals"})
    assert "You approved with a budget: Refund $80.00" in granted

    covered = ben.open(mailing.run(refund(6000, "B-7")).calls[0].approval_id)
    assert "A budget approved this, and no person looked at it" in covered
    path = covered.html.partition('href="/budgets/')[2].partition('"')[0]
    budget = ben.get(path := f"/budgets/{path}")
    for words in ("Calls 1 of 3", "6,000 of 80,000", "Refund $60.00 on order B-7", ANA):
        assert words in budget, words
    assert path in ben.get("/budgets").html and path not in fay.get("/budgets").html
    assert fay.get(path).status == fay.get("/budgets").send(to=f"{path}/revoke").status == 404

    revoked = budget.send(to=f"{path}/revoke")
    assert f"{BEN} revoked it" in revoked and "/revoke" not in revoked.html
    assert mailing.run(refund(6000)).pending_approvals


def test_terms_do_not_count_in_another_unit_than_the_form_named(system, ana):
    system.change_policy(BUDGET_POLICY)
    page = ana.open(system.ask(refund()))
    system.edit_policy('of = "params.cents"', 'of = "params.cents / 100"')

    refused = page.send("budget")

    assert refused.status == 409 and "has changed" in refused.alert and system.work() == []
    assert "Amounts are in params.cents / 100" in refused
    assert refused.send("budget").status == 200 and len(system.work()) == 1
