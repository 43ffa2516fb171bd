from tests.engine.execution.support import unknown
from tests.support.apps.bank import ANA, LARGE, POLICY, SMALL, Mood, rule
from tests.support.stepped import DAY, QUIET, SWEEP


def test_it_is_retried_under_one_key_with_no_new_approval(rig, bank):
    flow = unknown(rig, LARGE, ANA, tool="wire")
    rig.advance(SWEEP)
    assert (flow.status, flow.call.status, flow.call.attempt) == ("COMPLETED", "SUCCEEDED", 2)
    assert bank.requests == [flow.call.idempotency_key] * 2
    assert len(flow.events("approval.requested")) == 1
    assert flow.results[0]["content"] == '{"paid":8000}'


def test_each_call_has_a_key_of_its_own(rig, bank):
    rig.start([("wire", SMALL), ("wire", SMALL)])
    rig.work()
    assert bank.paid == [SMALL, SMALL]


def test_after_three_attempts_people_are_asked(rig, bank):
    bank.moods += [Mood.RAISES_BEFORE] * 10
    flow = rig.start(("wire", SMALL))
    rig.advance(0, SWEEP, SWEEP, SWEEP, DAY)
    assert (flow.status, flow.call.attempt, len(bank.requests)) == ("PAUSED_FOR_RESOLUTION", 3, 3)


def test_it_is_retried_after_its_worker_is_lost(rig, bank):
    flow = rig.start(("wire", SMALL))
    rig.after_effect().kill()
    rig.advance(QUIET, SWEEP)
    assert (flow.status, flow.call.attempt, bank.paid) == ("COMPLETED", 2, [SMALL])


def test_a_lost_worker_does_not_wipe_an_earlier_traceback(rig):
    flow = unknown(rig, tool="wire")
    rig.pass_time(SWEEP)
    rig.sweep()
    rig.before_effect().kill()
    rig.advance(QUIET)
    assert "ConnectionResetError" in flow.call.traceback


def test_a_retry_that_was_not_executed_says_nothing_of_the_first_attempt(rig, bank):
    flow = unknown(rig, tool="wire")
    bank.moods += [Mood.REFUSES] * 2
    rig.advance(SWEEP, SWEEP)
    assert (flow.call.status, bank.paid) == ("UNKNOWN", [SMALL])


def test_a_tool_declared_idempotent_only_since_the_call_is_not_retried(rig, bank):
    rig.deploy(bank.app(idempotent=False))
    flow = rig.start(("wire", LARGE)).approve()
    rig.deploy(bank.app(idempotent=True))
    bank.moods.append(Mood.RAISES_AFTER)
    rig.advance(0, SWEEP)
    assert (flow.call.status, len(bank.requests)) == ("UNKNOWN", 1)


def test_a_tool_that_is_no_longer_idempotent_is_not_retried(rig, bank):
    flow = rig.start(("wire", LARGE)).approve()
    rig.deploy(bank.app(idempotent=False))
    bank.moods.append(Mood.RAISES_AFTER)
    rig.advance(0, SWEEP)
    assert (flow.call.status, len(bank.requests)) == ("UNKNOWN", 1)


def test_a_deploy_between_two_attempts_stops_the_second(rig, bank):
    flow = unknown(rig, tool="wire")
    rig.deploy(bank.app(idempotent=False))
    rig.advance(SWEEP)
    assert (flow.status, len(bank.requests)) == ("PAUSED_FOR_RESOLUTION", 1)
    assert "no longer idempotent" in flow.call.reason


def test_a_retry_that_is_denied_goes_to_people_instead_of_being_called_not_run(rig, bank):
    flow = unknown(rig, tool="wire")
    rig.set_policy(POLICY + rule("wire", 'action = "deny"'))
    rig.advance(SWEEP)
    assert (flow.status, len(bank.requests)) == ("PAUSED_FOR_RESOLUTION", 1)


def test_a_hold_stops_a_retry(rig, bank):
    flow = unknown(rig, tool="wire")
    rig.hold()
    rig.advance(SWEEP)
    assert len(bank.requests) == 1
    rig.release()
    rig.work()
    assert (flow.status, bank.paid) == ("COMPLETED", [SMALL])
