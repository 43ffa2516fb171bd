"""The reports' policy, and a history whose figures the tests work out by hand."""

from hitl.store.tables import CallRow
from hitl.testing import call
from tests.support.apps.inbox_shop import INBOX_SHOP, refund
from tests.support.cli import Cli
from tests.support.people import ANA, BEN, FAY, GUS, OLA
from tests.support.system import System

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


def reporting_system(database, folder, policies=None, **options):
    """`policies` are by tenant. With only the default's, one file serves every tenant."""
    policies = policies or {"default": POLICY}
    for tenant, text in policies.items():
        (folder / f"{tenant}.toml").write_text(text)
    path = folder if len(policies) > 1 else folder / "default.toml"
    system = System(database, path, INBOX_SHOP, **options)
    system.jump("0s")  # An earlier system may have moved the database's clock.
    return system


def cli_for(system, database_url):
    return Cli({"DATABASE_URL": database_url, "HITL_POLICY": str(system.policy_path)})


def decide_after(system, approval_id, after, by, decision="APPROVED", **more):
    system.advance(after)
    system.decide(approval_id, decision, approver=by, **more)


def ask_and_reject(system, reason, reply=None):
    system.reject(system.ask(reply or payee()), reason=reason)


def repeat(system, made, times, *, ago="0s"):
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
    system.sql(copies, call_id=made.call_id, times=times, ago=ago)


def two_days(system):
    """19 calls. The comments number those that were judged."""
    system.jump("2031-03-04T09:00Z")
    lookup = call("lookup_order", order_id="A-100")
    system.run([lookup, lookup], refund(100))  # 1-3 are allowed.
    system.run(refund(3000), refund(4000))  # 4 and 5 are let through in shadow.
    system.run(refund(2_000_000))  # 6 is denied.
    system.run(refund("a lot"), call("made_up"))  # Both are invalid.
    decide_after(system, system.ask(refund(6000)), "1m", ANA)  # 7
    decide_after(system, system.ask(refund(7000)), "2m", BEN, "EDITED", params={"cents": 6000})  # 8
    huge = system.ask(refund(200_000))  # 9 is decided after 10 minutes.
    decide_after(system, huge, "1m", FAY)
    decide_after(system, huge, "9m", GUS)
    picked = "The amount is wrong. It was $40."
    decide_after(system, system.ask(refund(8000)), "3m", ANA, "REJECTED", reason=picked)  # 10

    system.jump("2031-03-06T09:00Z")
    insisting = system.ask(payee(), payee())  # 11, and a repeat that is refused unjudged.
    decide_after(system, insisting, "4m", ANA, "REJECTED", reason="Wrong \n account.")
    decide_after(system, system.ask(payee()), "5m", BEN, "REJECTED", reason="wrong account")  # 12
    decide_after(system, system.ask(payee()), "20m", ANA, "REJECTED")  # 13
    system.ask(payee())  # 14 expires.
    system.advance("5h")
    system.cancel(system.run(payee()).workflow_id)  # 15
    system.ask(payee())  # 16 is pending.
