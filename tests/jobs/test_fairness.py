"""One tenant's flood does not hold up another's jobs."""

from datetime import timedelta

import pytest

from hitl import jobs
from hitl.jobs import Kind, Lane
from hitl.jobs.fairness import BUSY_TENANT_JOBS
from hitl.runtime.registry import lanes
from hitl.runtime.sweep import BATCH, sweep
from tests.support.apps.bank import SMALL
from tests.support.stepped import LEASE


def flood(rig, kind=Kind.CARD, tenant="loud", **options):
    with rig.database.transaction() as tx:
        for key in range(BUSY_TENANT_JOBS + 2):
            jobs.enqueue(tx, kind, f"{tenant} {key}", tenant=tenant, **options)


def low_priorities(rig):
    flags = [message.low_priority for message in rig.published]
    rig.published.clear()
    return flags


def test_a_flood_of_workflows_waits_behind_another_tenants(rig):
    for _ in range(BUSY_TENANT_JOBS + 1):
        rig.start(("pay", SMALL), tenant="loud")
    rig.start(("pay", SMALL))
    assert low_priorities(rig) == [False] * BUSY_TENANT_JOBS + [True, False]

    rig.work()
    low_priorities(rig)
    rig.start(("pay", SMALL), tenant="loud")
    assert low_priorities(rig) == [False]


def test_jobs_that_are_not_due_or_are_no_tenants_make_no_crowd(rig):
    flood(rig, Kind.TIMER, due_at=rig.now + timedelta(hours=1))
    flood(rig, Kind.CLICK, tenant=None)
    with rig.database.transaction() as tx:
        jobs.enqueue(tx, Kind.TIMER, "now", tenant="loud")
    assert not any(low_priorities(rig))

    rig.pass_time(LEASE)
    assert rig.sweep() == BUSY_TENANT_JOBS + 3
    assert not any(low_priorities(rig))


def test_the_sweep_keeps_a_crowd_behind_and_a_full_list_of_it_delays_nobody(rig):
    soon = rig.now + timedelta(minutes=1)
    flood(rig, Kind.TIMER, due_at=soon)
    with rig.database.transaction() as tx:
        jobs.enqueue(tx, Kind.TIMER, "quiet", tenant="default", due_at=soon + timedelta(seconds=1))
    rig.pass_time(61)

    sweep(rig.engine, dict.fromkeys(lanes(), 0) | {Lane(Kind.TIMER, low_priority=True): BATCH})
    assert low_priorities(rig) == [False]
    rig.sweep()
    assert low_priorities(rig) == [True] * (BUSY_TENANT_JOBS + 2)


def test_many_jobs_woken_at_once_are_a_crowd(rig):
    flood(rig, due_at=rig.now + timedelta(hours=1))
    with rig.database.transaction() as tx:
        jobs.enqueue(tx, Kind.CARD, "quiet", tenant="default", due_at=rig.now + timedelta(hours=1))
        jobs.wake(tx)
    assert sorted(low_priorities(rig)) == [False] + [True] * (BUSY_TENANT_JOBS + 2)


@pytest.mark.parametrize("delay", [timedelta(0), timedelta(seconds=5)])
def test_a_job_that_is_given_back_rejoins_its_crowd(rig, delay):
    flood(rig)
    flood(rig, tenant=None)
    with rig.database.transaction() as tx:
        jobs.enqueue(tx, Kind.CARD, "quiet", tenant="default")
        taken = [
            jobs.claim(tx, message.job_id, rig.engine.lease)
            for message in rig.published + tx.to_publish
        ]
        messages = [jobs.release(tx, job, delay) for job in taken]
    assert [message.low_priority for message in messages] == [False] * BUSY_TENANT_JOBS + [
        True
    ] * 2 + [False] * 13
