"""A result that a worker holds is recorded, however long the database is away."""

import time
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import DEFAULT, Mock

import pytest
import sqlalchemy as sa

from hitl import jobs
from hitl.engine.execution import finish
from hitl.errors import DatabaseUnavailable
from hitl.records.workflows import by_call
from hitl.runtime import sweep, worker
from hitl.runtime.lease_renewal import LeaseRenewer
from tests.store.outages import read_only, write
from tests.support.stepped import DAY, QUIET
from tests.support.stepped_tasks import Fault
from tests.support.waiting import wait_until


@pytest.fixture
def clock(monkeypatch):
    """The clock of workers and beat. It moves when a worker sleeps, by a minute."""
    clock = SimpleNamespace(now=time.monotonic())
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + 60)
    for module in (worker, sweep):
        monkeypatch.setattr(module, "time", clock)
    return clock


def test_a_result_is_held_for_as_long_as_the_outage_lasts(stepped, bank, clock):
    flow = stepped.start(("pay", 1))
    task = stepped.after_effect()

    for _ in range(3):
        clock.now += DAY
        task.step(Fault.LOSE_COMMIT)
    task.finish()

    assert (flow.call.status, bank.paid) == ("SUCCEEDED", [1])


def refuse_results(stepped):
    stepped.sql("ALTER TABLE hitl.calls ADD CONSTRAINT refuse CHECK (status <> 'SUCCEEDED')")


def test_a_result_that_the_database_refuses_for_a_while_is_recorded(stepped, clock):
    flow = stepped.start(("pay", 1))
    refuse_results(stepped)
    task = stepped.after_effect().step().step()

    stepped.sql("ALTER TABLE hitl.calls DROP CONSTRAINT refuse")
    task.finish()

    assert flow.call.status == "SUCCEEDED"


def test_a_result_that_is_always_refused_frees_its_slot_and_goes_to_a_person(
    stepped, clock, caplog
):
    flow = stepped.start(("pay", 1))
    refuse_results(stepped)

    with pytest.raises(sa.exc.IntegrityError):
        stepped.work()

    assert "call.result_lost" in caplog.text
    stepped.advance(QUIET)
    assert flow.call.status == "UNKNOWN"


def test_after_an_outage_the_sweep_leaves_time_for_held_results(stepped, clock, monkeypatch):
    held, lost = stepped.start(("pay", 1)), stepped.start(("pay", 2))
    task = stepped.after_effect()
    stepped.after_effect().kill()
    sweeper = sweep.Sweeper(stepped.engine)
    sweeper.sweep({})
    with monkeypatch.context() as patch, pytest.raises(DatabaseUnavailable):
        patch.setattr(stepped.database, "transaction", Mock(side_effect=DatabaseUnavailable))
        sweeper.sweep({})
    stepped.pass_time(DAY)

    for seconds in (DAY, 9):
        clock.now += seconds
        sweeper.sweep({})
    assert (held.call.status, lost.call.status) == ("STARTED", "STARTED")
    task.finish()
    clock.now += 2
    sweeper.sweep({})

    assert (held.call.status, lost.call.status) == ("SUCCEEDED", "UNKNOWN")


def test_the_sweep_passes_over_a_locked_workflow_without_waiting(stepped, caplog):
    flows = []
    for cents in (1, 2):
        flows.append(stepped.start(("pay", cents)))
        stepped.after_effect().kill()
        stepped.pass_time(1)
    stepped.pass_time(QUIET)

    with stepped.engine.lock(by_call(flows[0].call.call_id)):
        stepped.sweep()
    assert [flow.call.status for flow in flows] == ["STARTED", "UNKNOWN"]
    assert "call.not_abandoned" not in caplog.text
    stepped.sweep()
    assert flows[0].call.status == "UNKNOWN"


def test_the_sweep_goes_on_after_a_lock_that_was_taken_meanwhile(stepped, monkeypatch):
    flows = [stepped.start(("pay", cents)) for cents in (1, 2)]
    for _ in flows:
        stepped.after_effect().kill()
    stepped.pass_time(QUIET)
    end = Mock(wraps=finish.abandon_if_overdue, side_effect=[DatabaseUnavailable, DEFAULT])
    monkeypatch.setattr(sweep, "abandon_if_overdue", end)

    stepped.sweep()

    assert {flow.call.status for flow in flows} == {"STARTED", "UNKNOWN"}


def test_leases_are_renewed_again_after_any_error(database, database_url, monkeypatch, caplog):
    write(database)
    with database.transaction() as tx:
        job = jobs.claim(
            tx, tx.execute(sa.text("SELECT job_id FROM hitl.jobs")).scalar(), timedelta(0)
        )
    leases = LeaseRenewer(database, timedelta(seconds=0.1))

    def leased_until():
        with database.snapshot() as tx:
            return tx.execute(sa.text("SELECT leased_until FROM hitl.jobs")).scalar()

    with leases.holding(job):
        with monkeypatch.context() as patch:
            patch.setattr(jobs, "renew", Mock(side_effect=KeyError))
            leases.keep_renewing()
            wait_until(lambda: "lease.not_renewed" in caplog.text)
            with read_only(database_url):
                caplog.clear()
                wait_until(lambda: "database.unreachable" in caplog.text)
        wait_until(lambda: leased_until() > job.leased_until)
        leases.hand_back()
