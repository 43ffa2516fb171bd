import pytest

from hitl.jobs import MAX_FAILURES, Kind
from tests.support.apps.bank import SMALL, Hook, Mood
from tests.support.stepped import QUIET, unknown
from tests.support.stepped_tasks import Point
from tests.support.system import refused


def test_a_result_from_the_hook_settles_the_call_and_pages_nobody(stepped, bank):
    flow = unknown(stepped, tool="transfer")
    assert (flow.status, flow.call.status) == ("COMPLETED", "SUCCEEDED")
    assert flow.call.result == {"traced": SMALL}
    assert bank.inquiries == bank.requests == [flow.call.idempotency_key]
    assert "No result came back" in flow.call.reason
    assert not stepped.told


def test_the_hooks_no_counts_only_after_the_deadline_plus_the_grace(stepped, bank):
    flow = unknown(stepped, tool="transfer", mood=Mood.RAISES_BEFORE)
    stepped.advance(QUIET - 1)
    assert (flow.call.status, len(bank.inquiries)) == ("UNKNOWN", 1)
    stepped.advance(1)
    assert (flow.status, flow.call.status, len(bank.inquiries)) == ("COMPLETED", "FAILED", 2)
    assert "the bank has no such transfer" in flow.results[0]["content"]
    assert not stepped.told


def test_a_request_that_lands_after_the_hooks_first_no_is_found(stepped, bank):
    flow = unknown(stepped, tool="transfer", mood=Mood.RAISES_BEFORE)
    bank.effects.append(("transfer", SMALL, flow.call.idempotency_key))
    stepped.advance(QUIET)
    assert flow.call.status == "SUCCEEDED"


def test_an_early_no_does_not_count_by_being_reported_late(stepped, bank):
    bank.moods.append(Mood.RAISES_BEFORE)
    flow = stepped.start(("transfer", SMALL))
    slow = stepped.take(Kind.RECONCILE).run_to(Point.TOOL).step()
    bank.effects.append(("transfer", SMALL, flow.call.idempotency_key))
    stepped.pass_time(QUIET)
    slow.finish()
    stepped.work()
    assert flow.call.status == "SUCCEEDED"


@pytest.mark.parametrize(
    ("hook", "told"), [(Hook.CANNOT_TELL, "could not tell"), (Hook.RAISES, "search is down")]
)
def test_when_the_hook_has_no_answer_people_hear_both_causes(stepped, bank, hook, told):
    bank.hook = hook
    flow = unknown(stepped, tool="transfer")
    assert (flow.status, len(bank.requests)) == ("PAUSED_FOR_RESOLUTION", 1)
    assert "the bank hung up" in flow.call.reason
    assert told in flow.call.reason


def test_people_wait_for_the_hook(stepped):
    flow = unknown(stepped, tool="transfer", mood=Mood.RAISES_BEFORE)
    with refused("reconciling"):
        flow.resolve("SUCCEEDED")


def test_a_hook_that_a_deploy_has_removed_hands_over_to_people(stepped, bank):
    flow = unknown(stepped, tool="transfer", mood=Mood.RAISES_BEFORE)
    stepped.deploy(bank.app(reconciles=False))
    stepped.advance(QUIET)
    assert flow.status == "PAUSED_FOR_RESOLUTION"
    assert "no longer has a reconcile hook" in flow.call.reason


def test_a_hook_that_keeps_killing_its_worker_hands_over_to_people(stepped, bank):
    bank.moods.append(Mood.RAISES_AFTER)
    flow = stepped.start(("transfer", SMALL))
    for _ in range(MAX_FAILURES):
        stepped.take(Kind.RECONCILE).run_to(Point.TOOL).kill()
        stepped.pass_time(QUIET)
        stepped.sweep()
    stepped.work()
    assert flow.status == "PAUSED_FOR_RESOLUTION"
    assert "hook could not be asked" in flow.call.reason


def test_a_late_result_overtakes_a_hook_that_is_being_asked(stepped, bank):
    bank.hook = Hook.CANNOT_TELL
    flow = stepped.start(("transfer", SMALL))
    frozen = stepped.after_effect()
    stepped.pass_time(QUIET)
    stepped.sweep()
    hook = stepped.take(Kind.RECONCILE).run_to(Point.TOOL)
    frozen.finish()
    hook.finish()
    stepped.work()
    assert (flow.status, flow.call.result, stepped.told) == ("COMPLETED", {"paid": SMALL}, [])
