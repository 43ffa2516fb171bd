"""A support desk under a policy that a test can rewrite, with a record of what really happened."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier
from typing import Any

import pytest
import sqlalchemy as sa

from hitl import App, NotExecuted, jobs
from hitl.audit import Actor
from hitl.channels.fallback import finish_without_posting
from hitl.engine.reviews.clicks import apply_click
from hitl.engine.reviews.decide import decide
from hitl.engine.workflows import lifecycle
from hitl.errors import HitlError
from hitl.jobs import Kind
from hitl.policy import Policies
from hitl.records import clicks, reviews
from hitl.runtime.wiring import build_engine
from hitl.schemas.enums import Via
from hitl.schemas.requests import DecisionRequest, StartRequest
from hitl.store.database import DEFAULT_LEASE
from hitl.store.ids import new_id
from hitl.store.tables import AlertRow, ApprovalRow, JobRow
from hitl.testing import Harness, call, say
from hitl.text import parse_duration

ANA, BEN, CAT, FAY, GUS, MIA, ZED = (
    f"{name}@example.com" for name in ("ana", "ben", "cat", "fay", "gus", "mia", "zed")
)
GROUPS = {"support": [ANA, BEN, CAT], "finance": [FAY, GUS], "managers": [MIA]}

LARGE = 'when = "params.cents > 100"'
HUGE = 'when = "params.cents > 1000"\nreviewers = "finance"\nquorum = 2'
DENY = 'action = "deny"'


def policy(*rules, top="", defaults="", **groups):
    """Its rules are for `refund`, and are named r1, r2 and so on. A group of None is left out."""
    tables = [
        top,
        *(f"[groups.{name}]\nmembers = {who}" for name, who in (GROUPS | groups).items() if who),
        f'[defaults]\nreviewers = "support"\n{defaults}',
        *(f'[[rules]]\nname = "r{n}"\ntool = "refund"\n{rule}' for n, rule in enumerate(rules, 1)),
    ]
    return "\n".join(tables)


def lookup():
    return call("lookup", order="A")


def refund(cents, order="A"):
    return call("refund", cents=cents, order=order)


def pay(cents):
    return call("pay", cents=cents)


def shop(ran):
    app = App()

    @app.tool(risk_tier="low")
    def lookup(order: str) -> str:
        """Fetch an order."""
        ran.append("lookup")
        return "shipped"

    @app.tool(risk_tier="medium")
    def refund(cents: int, order: str = "A") -> str:
        """Refund part of an order."""
        if order == "closed":
            raise NotExecuted("the order is closed")
        ran.append(f"refund {cents}")
        if order == "flaky":
            raise ConnectionError("the bank hung up")
        return "refunded"

    @app.tool(risk_tier="high")
    def pay(cents: int) -> str:
        """Pay a supplier."""
        ran.append(f"pay {cents}")
        return "paid"

    @app.tool(risk_tier="critical")
    def wipe() -> None:
        """Delete every order."""
        ran.append("wipe")

    @app.tool(risk_tier="medium")
    def credit(amount: Any = None) -> None:
        """Its type lets anything through to the policy."""
        ran.append(f"credit {amount}")

    @app.tool(risk_tier="medium")
    def run_sql(query: str) -> None:
        """Run a statement."""
        ran.append(query)

    @app.tool(risk_tier="medium")
    def send_email(recipients: list[str]) -> None:
        """Send the newsletter."""
        ran.append(f"mail {len(recipients)}")

    app.agent("clerk", tools=app.tools.values(), max_turns=8)
    return app


@contextmanager
def refused(code, saying=""):
    with pytest.raises(HitlError) as raised:
        yield
    assert raised.value.code == code
    assert saying in str(raised.value)


def together(*actions):
    """Runs each in a thread of its own, all at once. Gives their results or their refusals."""
    start = Barrier(len(actions))

    def act(action):
        start.wait(60)
        try:
            return action()
        except HitlError as refusal:
            return refusal

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(act, actions))


class Desk(Harness):
    def __init__(self, database, path, tenant="default", now=None):
        self.path, self.ran, self.posted = path, [], []
        self.engine = build_engine(database, shop(self.ran), Policies(path), DEFAULT_LEASE)
        super().__init__(self.engine, tenant, channel=self._post)
        if now:
            self._clock.move_to(now)

    def turns(self, *replies, **options):
        """Starts a workflow whose model gives these replies, and then says that it is done."""
        return self.start("clerk", "Please help", replies=[*replies, say("Done")], **options)

    def asked(self, *replies, **options):
        """The id of the one approval that these replies lead to."""
        (approval_id,) = self.turns(*replies, **options).pending_approvals
        return approval_id

    def approve(self, approval_id, by=ANA, **options):
        return self.decide(approval_id, "APPROVED", approver=by, **options)

    def reject(self, approval_id, by=ANA, reason="Too much", **options):
        return self.decide(approval_id, "REJECTED", approver=by, reason=reason, **options)

    def edit(self, approval_id, by=ANA, reason=None, **params):
        return self.decide(approval_id, "EDITED", approver=by, reason=reason, params=params)

    def change_policy(self, text):
        self.path.write_text(text)
        self.engine.policies.refresh()

    # These leave the jobs that they cause, as if no worker were running.

    def queue(self, *replies):
        workflow_id = new_id("wf")
        request = StartRequest(agent="clerk", input="Please help", workflow_id=workflow_id)
        lifecycle.start(self.engine, self._tenant, Actor("test", Via.API), request)
        self._script.extend(workflow_id, [*replies, say("Done")])
        return workflow_id

    def vote(self, approval_id, by=ANA, decision="APPROVED", **body):
        request = DecisionRequest.parse({"decision": decision, **body})
        return decide(self.engine, self._tenant, approval_id, Actor(by, Via.API), request)

    def click(self, approval_id, by=ANA, decision="APPROVED", **body):
        click_id, payload = new_id("click"), {"by": by, "body": {"decision": decision, **body}}
        with self.engine.database.transaction() as tx:
            clicks.receive(tx, click_id, approval_id, payload)
        return click_id

    def outage(self, duration):
        self._clock.move_to(self._clock.now() + parse_duration(duration))

    def waiting(self, kind):
        with self.engine.database.snapshot() as tx:
            return tx.all(sa.select(JobRow).where(JobRow.kind == kind).order_by(JobRow.job_id))

    def work(self, job):
        self._worker.run(job.job_id, job.kind)

    def catch_up(self):
        self._jobs.run_due()

    # What came of it.

    def of(self, approval_id):
        return self.workflow(self.approval(approval_id).workflow_id)

    def fates(self, workflow):
        calls = self.workflow(workflow.workflow_id).calls
        return [each.reason_code or each.status for each in calls]

    def told(self, workflow):
        """Every tool result that the model was sent."""
        blocks = [b for message in self.messages(workflow.workflow_id) for b in message["content"]]
        return [block for block in blocks if block["type"] == "tool_result"]

    def events(self, name):
        return [each for each in self.audit() if each.event == name]

    def row(self, approval_id):
        with self.engine.database.snapshot() as tx:
            return reviews.get(tx, ApprovalRow, approval_id)

    def refusal(self, click_id):
        return self._click(click_id).refusal

    def alerts(self):
        with self.engine.database.snapshot() as tx:
            return tx.all(sa.select(AlertRow))

    def nudges(self):
        return [kind for kind, _ in self.posted if kind in (Kind.REMINDER, Kind.ESCALATION)]

    def carded(self):
        """The approvals that have had a card, in order."""
        return list(dict.fromkeys(key for kind, key in self.posted if kind == Kind.CARD))

    def _click(self, click_id):
        with self.engine.database.snapshot() as tx:
            return clicks.find(tx, click_id)

    def _post(self, job):
        if job.kind == Kind.CLICK:
            click = self._click(job.key)
            sender, answer = Actor(click.payload["by"], Via.SLACK), click.payload["body"]
            apply_click(self.engine, click, sender, DecisionRequest(**answer))
            with self.engine.database.transaction() as tx:
                jobs.finish(tx, job)
        else:
            self.posted.append((job.kind, job.key))
            finish_without_posting(self.engine.database, job)
