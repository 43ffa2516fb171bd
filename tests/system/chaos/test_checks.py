"""Each check can fail: one clean record, spoilt in one way at a time."""

import pytest

from tests.system.chaos.checks import violations
from tests.system.chaos.faults import Fault
from tests.system.chaos.people import Vote
from tests.system.chaos.plan import Order
from tests.system.chaos.record import Loss, LostAttempt, Orphan, Record


def effect(order="a", **changes):
    facts = {"order": order, "call_id": f"call_{order}", "key": order, "cents": 100}
    return {"step": "effect", "at": 11, "by": "worker-a.0", **facts} | changes


def clean():
    """`a` was approved and paid as its worker was killed. `b` was retried under one key."""
    return Record(
        {
            "a": Order("a", "pay", "api", 100, "APPROVED"),
            "b": Order("b", "credit", "free", 100, None),
        },
        ledger=[effect(), effect("b"), effect("b")],
        votes=[Vote("a", "apr_a", "ana", "APPROVED", "API", sent_at=9, acknowledged=True)],
        faults=[Fault("worker: kill", "worker-a", "worker-a.0", began=11.1, ended=12)],
        orphans=[Orphan({0: [11, 15], 1: [15, 18]})],
        lost_attempts=[LostAttempt("call_a", started_at=10, noticed_at=19)],
        stored_votes={("apr_a", "ana", "APPROVED")},
        calls={"a": ("call_a", "SUCCEEDED", None), "b": ("call_b", "SUCCEEDED", None)},
        told={"a": {"content": "Paid"}},
    )


def change(part, **values):
    return lambda record: vars(getattr(record, part)[0]).update(values)


def never_run_b(record):
    record.ledger[1:] = []
    record.calls["b"] = ("call_b", "SKIPPED", "Expired")


SPOILERS = {
    "duplicate effects": [
        lambda record: record.ledger.append(effect()),
        lambda record: record.ledger.append(effect("b", key="another")),
    ],
    "effects without approval": [
        change("votes", sent_at=12),
        change("votes", decision="REJECTED", acknowledged=False),
        lambda record: record.ledger[0].update(cents=200),
    ],
    "acknowledged decisions lost": [lambda record: record.stored_votes.clear(), never_run_b],
    "workflows stuck": [lambda record: record.stuck.update(w0="RUNNING")],
    "outcomes that the ledger contradicts": [
        lambda record: record.calls.update(a=("call_a", "FAILED", "It did not happen")),
        lambda record: record.told["a"].update(is_error=True),
    ],
    "unknown outcomes with no fault behind them": [
        change("faults", life="worker-b.1"),
        change("faults", name="worker: stop in order"),
        change("faults", began=17, ended=18),
        change("faults", began=8, ended=9),
    ],
    "pick-ups later than promised": [
        change("orphans", seen={0: [11, 20]}),
        change("orphans", seen={3: [11, 34]}),
        change("lost_attempts", noticed_at=24),
    ],
}


def broken(record):
    return [name for name, found in violations(record).items() if found]


def test_a_clean_record_breaks_nothing():
    assert broken(clean()) == []


@pytest.mark.parametrize(
    ("guarantee", "spoil"), [(name, each) for name, ways in SPOILERS.items() for each in ways]
)
def test_each_violation_is_reported_under_its_own_name(guarantee, spoil):
    record = clean()
    spoil(record)
    assert broken(record) == [guarantee]


def test_the_time_that_the_sweep_was_down_is_not_held_against_it():
    record = clean()
    record.lost_attempts[0].noticed_at = 26
    record.faults.append(Fault("beat: kill", "beat", "beat.2", began=18, ended=23))
    assert broken(record) == []


def after_a_restore(began, ended):
    record = clean()
    record.votes[0].answered_at = 9.5
    record.losses, record.stored_approvals = [Loss(began, ended)], {"apr_a"}
    return record


@pytest.mark.parametrize(
    ("span", "expected"), [((8, 10), []), ((1, 5), ["acknowledged decisions lost"])]
)
def test_a_restore_excuses_only_the_votes_that_came_after_its_backup(span, expected):
    record = after_a_restore(*span)
    record.stored_votes.clear()
    assert broken(record) == expected


@pytest.mark.parametrize(
    ("span", "expected"), [((9, 12), []), ((1, 5), ["unknown outcomes with no fault behind them"])]
)
def test_a_restore_excuses_only_the_attempts_that_it_overlaps(span, expected):
    record = after_a_restore(*span)
    record.faults.clear()
    assert broken(record) == expected


def test_a_restore_excuses_no_second_effect():
    record = after_a_restore(8, 20)
    record.doubted, record.repeats = {"call_a"}, {"b"}
    record.ledger.append(effect(at=25))
    assert broken(record) == ["duplicate effects"]


def test_a_repeat_that_was_rejected_must_not_be_recorded_as_paid():
    record = after_a_restore(8, 20)
    record.repeats = {"a"}
    assert broken(record) == ["outcomes that the ledger contradicts"]


def test_a_repeat_may_be_confirmed_after_recovery_only_if_its_order_did_happen():
    record = after_a_restore(8, 20)
    record.repeats, record.doubted = {"a"}, {"call_a"}
    assert broken(record) == []
    del record.ledger[0]
    assert broken(record) == ["outcomes that the ledger contradicts"]


def with_a_budget(*amounts):
    """The vote on `a` granted a budget, which then covered an order of each of these amounts."""
    record = clean()
    record.votes[0].grants_budget = True
    for number, cents in enumerate(amounts):
        name, call_id = f"c{number}", f"call_c{number}"
        record.orders[name] = Order(name, "pay", "bulk", cents, "APPROVED")
        record.ledger.append(effect(name, cents=cents, at=14))
        record.draws[call_id], record.starts[call_id] = "apr_a", [13]
    return record


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        ((45_000, 45_000), []),
        ((45_001,), ["effects without approval"]),
        ((45_000, 45_000, 1), ["budgets overdrawn"]),
        ((1,) * 5, ["budgets overdrawn"]),
    ],
)
def test_a_budget_covers_only_what_fits_its_terms(amounts, expected):
    assert broken(with_a_budget(*amounts)) == expected


@pytest.mark.parametrize(
    "spoil",
    [
        change("votes", grants_budget=False),
        change("votes", revoked_at=12.5),
        lambda record: record.draws.clear(),
        lambda record: record.starts.clear(),
        lambda record: record.orders.update(c0=Order("c0", "refund", "bulk", 100, "APPROVED")),
        lambda record: record.orders.update(c0=Order("c0", "pay", "api", 100, "APPROVED")),
    ],
)
def test_an_effect_needs_a_budget_that_was_granted_for_it_and_in_force(spoil):
    record = with_a_budget(100)
    spoil(record)
    assert broken(record) == ["effects without approval"]


def test_a_restore_excuses_a_forgotten_draw_but_no_miscount():
    record = with_a_budget(100)
    record.draws, record.starts, record.losses = {}, {}, [Loss(12, 15)]
    assert broken(record) == []
    record.miscounted.append("bud_a")
    assert broken(record) == ["budgets overdrawn"]
