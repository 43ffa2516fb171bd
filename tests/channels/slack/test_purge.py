"""What Slack shows after a purge, and after a value turns out to be sensitive."""

import sqlalchemy as sa

from hitl.jobs import Kind, claim, enqueue
from hitl.runtime.registry import give_up_job
from hitl.store.tables import JobRow
from hitl.testing import call, say
from hitl.text import MASK
from tests.support.apps.slack_shop import POLICY, refund
from tests.support.purges import holding, purge, purger

MARK = "Zq7marker"


def showing(slack, marker):
    return [each for each in slack.posted if marker.lower() in str(each.as_json()).lower()]


def test_no_card_thread_or_alert_keeps_the_contents(open_slack_system, slack, database):
    total = 'total = { of = "params.cents", per = "params.order_id", within = "1m", over = 7000 }'
    system = open_slack_system(f'{POLICY}\n[[rules]]\nname = "per-order"\ntool = "refund"\n{total}')

    def refund(order_id):
        return call("refund", order_id=order_id, cents=8123, note=MARK)

    replies = [[say(MARK), refund(MARK)], refund("flaky"), call(MARK)]
    system.start("clerk", MARK, replies=replies, workflow_id="w")  # It fails for want of a reply.
    system.advance("70m")  # A reminder in the thread, and a card for the managers.
    system.send("w", f"Wait, {MARK}")
    system.work()
    system.decide(
        *system.workflow("w").pending_approvals, "REJECTED", approver="ben@example.com", reason=MARK
    )
    system.work()
    system.press(system.cards()[-1], "Approve", "ana", MARK)
    system.press(system.cards()[-1], "It happened", "ana", MARK)
    system.advance("2m")
    fork = system.fork("w", 1, input=MARK, replies=[refund(MARK)]).workflow_id
    system.ask(input="Bystander")
    system.cancel(fork)
    system.advance("5m")
    quoting = showing(slack, MARK)
    assert {each.channel for each in quoting} == {"C0SUPPORT", "C0MANAGERS"}
    assert any("failed" in each.text for each in quoting)
    assert any(each.thread_ts for each in slack.posted)
    posted = len(slack.posted)

    list(purger(system).by_ids("default", ["w"]))
    system.advance("1m")

    assert (showing(slack, MARK), showing(slack, "8,123"), showing(slack, "8123")) == ([], [], [])
    assert all("purged" in each.shown for each in quoting)
    assert (len(slack.posted), len(showing(slack, "Bystander"))) == (posted, 1)
    assert holding(database, MARK) == set()


def test_the_error_of_a_job_that_gave_up_goes_with_its_workflow(open_slack_system, slack, database):
    system = open_slack_system()
    workflow = system.run(refund(8000))
    system.cancel(workflow.workflow_id)
    system.work()
    with database.transaction() as tx:
        enqueue(tx, Kind.CARD, workflow.pending_approvals[0])
        job_id = tx.value(sa.select(JobRow.job_id).filter_by(kind=Kind.CARD))
        job = claim(tx, job_id, system.engine.lease)
    give_up_job(system.engine, job, f"ValueError: {MARK}")
    system.work()
    assert showing(slack, MARK) and "audit_values.content" in holding(database, MARK)

    purge(system, workflow.workflow_id)
    system.work()

    assert (showing(slack, MARK), holding(database, MARK)) == ([], set())


def test_an_earlier_card_is_masked_once_a_value_proves_sensitive(open_slack_system):
    system = open_slack_system()
    app = system.engine.app

    @app.tool(risk_tier="low", sensitive=["password"])
    def sign_in(password: str) -> None:
        """Sign in."""

    del app.agents["clerk"]
    app.agent("clerk", tools=app.tools.values())
    refund = call("refund", order_id="A-100", cents=8000)
    workflow = system.run(refund, input="I use hunter2")
    (card,) = system.cards()
    system.press(card, "Approve", "ana")
    assert "I use hunter2" in card.shown

    system.send(workflow.workflow_id, "Sign in", replies=[call("sign_in", password="hunter2")])
    system.work()

    assert f"I use {MASK}" in card.shown
