"""An office with a beat, and a history whose figures are worked out by hand in the tests."""

from copy import copy
from datetime import datetime

import sqlalchemy as sa

from hitl.runtime.sweep import schedule_periodic_jobs
from hitl.store.tables import AlertRow, CallRow
from hitl.testing import call
from tests.cli.conftest import Cli
from tests.support import web
from tests.support.apps.inbox_shop import ANA, BEN, FAY, GUS, OLA, refund

POLICY = f"""
admins = ["{OLA}"]
rejection_reasons = ["The amount is wrong"]

[groups.support]
members = ["{ANA}", "{BEN}"]

[groups.finance]
members = ["{FAY}", "{GUS}"]

[defaults]
reviewers = "support"
expire_after = "4h"

[[rules]]
name = "medium-refund"
tool = "refund"
when = "params.cents > 2000 && params.cents <= 5000"
mode = "shadow"

[[rules]]
name = "large-refund"
tool = "refund"
when = "params.cents > 5000 && params.cents <= 100000"

[[rules]]
name = "huge-refund"
tool = "refund"
when = "params.cents > 100000"
reviewers = "finance"
quorum = 2

[[rules]]
name = "absurd-refund"
tool = "refund"
when = "params.cents > 1000000"
action = "deny"
"""


def payee(iban="DE89"):
    return call("change_payee", iban=iban)


class Office(web.Office):
    """`policies` are by tenant. With only the default's, one file serves every tenant."""

    def __init__(self, database, folder, policies=None, smtp=None, **settings):
        policies = policies or {"default": POLICY}
        for tenant, text in policies.items():
            (folder / f"{tenant}.toml").write_text(text)
        path = folder if len(policies) > 1 else folder / "default.toml"
        super().__init__(database, path, smtp, **settings)
        self._clock.move_to(self.now)  # An earlier office may have moved the database's clock.

    def of(self, tenant):
        theirs = copy(self)
        theirs._tenant = tenant
        return theirs

    def cli(self, database_url):
        return Cli({"DATABASE_URL": database_url, "HITL_POLICY": str(self.policy_path)})

    def jump(self, to):
        """No job runs on the way."""
        self._clock.move_to(datetime.fromisoformat(to) if isinstance(to, str) else self.now + to)

    @property
    def now(self):
        return self._clock.now()

    def beat(self):
        schedule_periodic_jobs(self.engine)
        self.advance("3s")  # Posts to one Slack channel take turns.

    def answer(self, approval_id, after, by, decision="APPROVED", **more):
        self.advance(after)
        self.decide(approval_id, decision, approver=by, **more)

    def reject(self, reason, reply=None):
        self.answer(self.ask(reply or payee()), "0s", ANA, "REJECTED", reason=reason)

    def alerts(self):
        with self.engine.database.snapshot() as tx:
            return tx.all(sa.select(AlertRow).order_by(AlertRow.title))

    def repeat(self, made, times, *, ago="0s"):
        """Copies a call that the engine made, since making thousands would take minutes."""
        fresh = "gen_random_uuid()::text"
        varied = {"call_id": fresh, "tool_use_id": fresh, "checkpoint_id": "NULL"}
        varied["created_at"] = "hitl.now() - CAST(:ago AS interval)"
        names = [column.name for column in CallRow.__table__.columns if column.name != "seq"]
        copies = f"""
            INSERT INTO hitl.calls ({", ".join(names)})
            SELECT {", ".join(varied.get(name, name) for name in names)}
            FROM hitl.calls, generate_series(1, :times) WHERE call_id = :call_id
        """
        with self.engine.database.transaction() as tx:
            tx.execute(sa.text(copies), {"call_id": made.call_id, "times": times, "ago": ago})


def two_days(office):
    """19 calls. The comments number those that were judged."""
    office.jump("2031-03-04T09:00Z")
    lookup = call("lookup_order", order_id="A-100")
    office.begin([lookup, lookup], refund(100))  # 1-3 are allowed.
    office.begin(refund(3000), refund(4000))  # 4 and 5 are let through in shadow.
    office.begin(refund(2_000_000))  # 6 is denied.
    office.begin(refund("a lot"), call("made_up"))  # Both are invalid.
    office.answer(office.ask(refund(6000)), "1m", ANA)  # 7
    office.answer(office.ask(refund(7000)), "2m", BEN, "EDITED", params={"cents": 6000})  # 8
    huge = office.ask(refund(200_000))  # 9 is decided after 10 minutes.
    office.answer(huge, "1m", FAY)
    office.answer(huge, "9m", GUS)
    picked = "The amount is wrong. It was $40."
    office.answer(office.ask(refund(8000)), "3m", ANA, "REJECTED", reason=picked)  # 10

    office.jump("2031-03-06T09:00Z")
    insisting = office.ask(payee(), payee())  # 11, and a repeat that is refused unjudged.
    office.answer(insisting, "4m", ANA, "REJECTED", reason="Wrong \n account.")
    office.answer(office.ask(payee()), "5m", BEN, "REJECTED", reason="wrong account")  # 12
    office.answer(office.ask(payee()), "20m", ANA, "REJECTED")  # 13
    office.ask(payee())  # 14 expires.
    office.advance("5h")
    office.cancel(office.begin(payee()).workflow_id)  # 15
    office.ask(payee())  # 16 is pending.
