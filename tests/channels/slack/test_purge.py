"""What Slack shows after a purge, and after a value turns out to be sensitive."""

import sqlalchemy as sa

from hitl.jobs import Kind, claim, enqueue
from hitl.masks import MASK
from hitl.runtime.registry import give_up_job
from hitl.store.tables import JobRow
from hitl.testing import call, say
from tests.support.apps.slack_shop import POLICY
from tests.support.purges import holding, purge, purger

MARK = "Zq7marker"


def showing(slack, marker):
    return [each for each in slack.posted if marker.lower() in str(each.as_json()).lower()]


def test_no_card_thread_or_alert_keeps_the_contents(open_office, slack, database):
    total = 'total = { of = "params.cents", per = "params.order_id", within = "1m", over = 7000 }'
    office = open_office(f'{POLICY}\n[[rules]]\nname = "per-order"\ntool = "refund"\n{total}')
    h = office.h

    def refund(order_id):
        return call("refund", order_id=order_id, cents=8123, note=MARK)

    replies = [[say(MARK), refund(MARK)], refund("flaky"), call(MARK)]
    h.start("clerk", MARK, replies=replies, workflow_id="w")  # It fails for want of a reply.
    h.advance("70m")  # A reminder in the thread, and a card for the managers.
    h.send("w", f"Wait, {MARK}")
    office.work()
    h.decide(
        *h.workflow("w").pending_approvals, "REJECTED", approver="ben@example.com", reason=MARK
    )
    office.work()
    office.press(office.cards()[-1], "Approve", "ana", MARK)
    office.press(office.cards()[-1], "It happened", "ana", MARK)
    h.advance("2m")
    fork = h.fork("w", 1, input=MARK, replies=[refund(MARK)]).workflow_id
    office.ask(request="Bystander")
    h.cancel(fork)
    h.advance("5m")
    quoting = showing(slack, MARK)
    assert {each.channel for each in quoting} == {"C0SUPPORT", "C0MANAGERS"}
    assert any("failed" in each.text for each in quoting)
    assert any(each.thread_ts for each in slack.posted)
    posted = len(slack.posted)

    list(purger(office).named("default", ["w"]))
    h.advance("1m")

    assert (showing(slack, MARK), showing(slack, "8,123"), showing(slack, "8123")) == ([], [], [])
    assert all("purged" in each.shown for each in quoting)
    assert (len(slack.posted), len(showing(slack, "Bystander"))) == (posted, 1)
    assert holding(database, MARK) == set()


def test_the_error_of_a_job_that_gave_up_goes_with_its_workflow(open_office, slack, database):
    office = open_office()
    workflow = office.ask()
    office.h.cancel(workflow.workflow_id)
    office.work()
    with database.transaction() as tx:
        enqueue(tx, Kind.CARD, workflow.pending_approvals[0])
        job_id = tx.value(sa.select(JobRow.job_id).filter_by(kind=Kind.CARD))
        job = claim(tx, job_id, office.engine.lease)
    give_up_job(office.engine, job, f"ValueError: {MARK}")
    office.work()
    assert showing(slack, MARK) and "audit_values.content" in holding(database, MARK)

    purge(office, workflow.workflow_id)
    office.work()

    assert (showing(slack, MARK), holding(database, MARK)) == ([], set())


def test_an_earlier_card_is_masked_once_a_value_proves_sensitive(open_office):
    office = open_office()
    app = office.engine.app

    @app.tool(risk_tier="low", sensitive=["password"])
    def sign_in(password: str) -> None:
        """Sign in."""

    del app.agents["clerk"]
    app.agent("clerk", tools=app.tools.values())
    refund = call("refund", order_id="A-100", cents=8000)
    workflow = office.ask(refund, request="I use hunter2")
    (card,) = office.cards()
    office.press(card, "Approve", "ana")
    assert "I use hunter2" in card.shown

    office.h.send(workflow.workflow_id, "Sign in", replies=[call("sign_in", password="hunter2")])
    office.work()

    assert f"I use {MASK}" in card.shown
