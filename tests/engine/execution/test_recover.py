"""A real dump, work that the dump does not have, and a restore."""

import subprocess
from contextlib import ExitStack, closing

import pytest

from hitl.embedded.binaries import server_bin_dir
from hitl.jobs import Kind
from tests.support.apps.bank import HUGE, LARGE, SMALL, Mood
from tests.support.people import ANA, BEN, FAY, GUS
from tests.support.stepped import DAY, LEASE, QUIET, Flow, SteppedSystem, unknown
from tests.support.system import refused

pytestmark = pytest.mark.slow


@pytest.fixture
def back_up(stepped, database_url, _hitl_databases, tmp_path):
    """Dumps now. Returns a function that restores into a new database, with the same bank."""
    dump = tmp_path / "backup.dump"

    def restore():
        url = stack.enter_context(_hitl_databases.fresh(migrated=False))
        subprocess.run([server_bin_dir() / "pg_restore", "--dbname", url, dump], check=True)
        restored = stack.enter_context(closing(SteppedSystem(url, tmp_path, stepped.bank)))
        restored.pass_time((stepped.now - restored.now).total_seconds())
        return restored

    def take():
        subprocess.run([server_bin_dir() / "pg_dump", "-Fc", "-f", dump, database_url], check=True)
        return restore

    with ExitStack() as stack:
        yield take


def on(stepped, flow):
    return Flow(stepped, flow.tenant, flow.workflow_id)


def test_a_dump_restored_into_a_new_database_does_not_pay_again(stepped, bank, back_up):
    stepped.start(("pay", LARGE)).approve()
    restore = back_up()
    stepped.work()
    restore().advance(LEASE)
    assert bank.paid == [LARGE]


def test_whatever_might_have_run_since_the_backup_goes_to_a_person(stepped, bank, back_up):
    done = stepped.start(("pay", 1))
    stepped.work()
    told_to_rerun = unknown(stepped, 2, mood=Mood.RAISES_BEFORE)
    told_to_rerun.resolve("RETRY")
    waiting = stepped.start(("pay", LARGE))
    stepped.work()
    old_approval = waiting.pending_approvals[0]
    started = stepped.start(("wire", 3))
    running = stepped.before_effect()
    ready = stepped.start([("transfer", 4), ("pay", 5)])
    stepped.work(leave=Kind.RUN_CALL)
    not_yet_asked_for = stepped.start(("lookup", 0), ("pay", 6))
    restore = back_up()

    running.finish()
    waiting.approve()
    done.send("Again, please")
    stepped.advance(0, QUIET)
    paid = list(bank.paid)
    assert sorted(paid) == [1, 2, 3, 4, 5, 6, LARGE]

    restored = restore()
    doubted = [on(restored, flow) for flow in (told_to_rerun, waiting, started, ready)]
    report = {each.workflow_id: each.doubted_calls for each in restored.recover()}
    assert report == {
        not_yet_asked_for.workflow_id: [],
        **{flow.workflow_id: [call.call_id for call in flow.calls] for flow in doubted},
    }
    with refused("already_decided"):
        on(restored, waiting).decide("APPROVED", approval_id=old_approval)
    with refused("stale_attempt"):
        on(restored, told_to_rerun).resolve("RETRY", attempt=1)
    restored.advance(LEASE, QUIET)
    assert {status for flow in doubted for status in flow.statuses} == {"UNKNOWN"}
    assert all("restored from a backup" in flow.call.reason for flow in doubted)
    asked_again = on(restored, not_yet_asked_for)
    assert asked_again.statuses == ["SUCCEEDED", "WAITING"]
    assert [each.name for each in asked_again.approval.rules] == ["recovered"]

    asked_again.decide("REJECTED", reason="It was paid before the restore")
    for flow in doubted:
        for call in flow.calls:
            flow.resolve("SUCCEEDED", call=call)
    restored.advance(DAY)
    assert {flow.status for flow in (*doubted, asked_again)} == {"COMPLETED"}
    assert (bank.paid, restored.jobs()) == (paid, [])


def test_a_message_sent_again_to_a_completed_workflow_does_not_pay_unasked(
    stepped, bank, monkeypatch
):
    monkeypatch.setattr("hitl.engine.execution.recover._BATCH", 1)
    flows = [stepped.start(("lookup", 0)) for _ in range(2)]
    stepped.work()
    stepped.recover()
    script = stepped.follow_script
    stepped.model = lambda request: script(
        {"messages": [{"role": "user", "content": [{"text": '[[["pay", 1]]]'}]}]}
    )
    for flow in flows:
        flow.send("Now pay")
    stepped.work()
    assert ({flow.status for flow in flows}, bank.paid) == ({"PAUSED_FOR_APPROVAL"}, [])


def test_a_doubted_call_that_was_never_approved_still_needs_its_quorum(stepped, bank):
    flow = stepped.start(("pay", HUGE))
    stepped.work()
    stepped.recover()
    flow.resolve("RETRY", BEN)
    stepped.advance(QUIET)
    assert (flow.approval.votes_needed, bank.paid) == (2, [])
    flow.approve(FAY, GUS)
    stepped.work()
    assert bank.paid == [HUGE]


def test_recovering_twice_leaves_one_question_and_spares_new_workflows(stepped, bank):
    flow = stepped.start(("pay", LARGE)).approve()
    stepped.recover()
    stepped.recover()
    assert len(stepped.jobs(Kind.TIMER)) == 1
    flow.resolve("RETRY", ANA)
    stepped.start(("pay", SMALL))
    stepped.advance(0, QUIET)
    assert bank.paid == [SMALL, LARGE]
