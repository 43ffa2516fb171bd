"""A real dump, work that the dump does not have, and a restore."""

import subprocess
from contextlib import ExitStack, closing

import pytest

from hitl.embedded.binaries import server_bin_dir
from hitl.jobs import Kind
from tests.engine.execution.support import refused, unknown
from tests.support.apps.bank import ANA, BEN, FAY, GUS, HUGE, LARGE, SMALL, Mood
from tests.support.stepped import DAY, LEASE, QUIET, Flow, Rig


@pytest.fixture
def back_up(rig, database_url, _hitl_databases, tmp_path):
    """Dumps now. Returns a function that restores into a new database, with the same bank."""
    dump = tmp_path / "backup.dump"

    def restore():
        url = stack.enter_context(_hitl_databases.fresh(migrated=False))
        subprocess.run([server_bin_dir() / "pg_restore", "--dbname", url, dump], check=True)
        restored = stack.enter_context(closing(Rig(url, tmp_path, rig.bank)))
        restored.pass_time((rig.now - restored.now).total_seconds())
        return restored

    def take():
        subprocess.run([server_bin_dir() / "pg_dump", "-Fc", "-f", dump, database_url], check=True)
        return restore

    with ExitStack() as stack:
        yield take


def on(rig, flow):
    return Flow(rig, flow.tenant, flow.workflow_id)


def test_a_dump_restored_into_a_new_database_does_not_pay_again(rig, bank, back_up):
    rig.start(("pay", LARGE)).approve()
    restore = back_up()
    rig.work()
    restore().advance(LEASE)
    assert bank.paid == [LARGE]


def test_whatever_might_have_run_since_the_backup_goes_to_a_person(rig, bank, back_up):
    done = rig.start(("pay", 1))
    rig.work()
    told_to_rerun = unknown(rig, 2, mood=Mood.RAISES_BEFORE)
    told_to_rerun.resolve("RETRY")
    waiting = rig.start(("pay", LARGE))
    rig.work()
    old_approval = waiting.pending_approvals[0]
    started = rig.start(("wire", 3))
    running = rig.before_effect()
    ready = rig.start([("transfer", 4), ("pay", 5)])
    rig.work(leave=Kind.RUN_CALL)
    not_yet_asked_for = rig.start(("lookup", 0), ("pay", 6))
    restore = back_up()

    running.finish()
    waiting.approve()
    done.send("Again, please")
    rig.advance(0, QUIET)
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


def test_a_message_sent_again_to_a_completed_workflow_does_not_pay_unasked(rig, bank, monkeypatch):
    monkeypatch.setattr("hitl.engine.execution.recover._BATCH", 1)
    flows = [rig.start(("lookup", 0)) for _ in range(2)]
    rig.work()
    rig.recover()
    script = rig.follow_script
    rig.model = lambda request: script(
        {"messages": [{"role": "user", "content": [{"text": '[[["pay", 1]]]'}]}]}
    )
    for flow in flows:
        flow.send("Now pay")
    rig.work()
    assert ({flow.status for flow in flows}, bank.paid) == ({"PAUSED_FOR_APPROVAL"}, [])


def test_a_doubted_call_that_was_never_approved_still_needs_its_quorum(rig, bank):
    flow = rig.start(("pay", HUGE))
    rig.work()
    rig.recover()
    flow.resolve("RETRY", BEN)
    rig.advance(QUIET)
    assert (flow.approval.votes_needed, bank.paid) == (2, [])
    flow.approve(FAY, GUS)
    rig.work()
    assert bank.paid == [HUGE]


def test_recovering_twice_leaves_one_question_and_spares_new_workflows(rig, bank):
    flow = rig.start(("pay", LARGE)).approve()
    rig.recover()
    rig.recover()
    assert len(rig.jobs(Kind.TIMER)) == 1
    flow.resolve("RETRY", ANA)
    rig.start(("pay", SMALL))
    rig.advance(0, QUIET)
    assert bank.paid == [SMALL, LARGE]
