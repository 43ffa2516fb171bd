"""Trouble ends where people can see it."""

from dataclasses import replace

import pytest

from hitl import jobs
from hitl.alerts import QUIET_PERIOD
from hitl.jobs import MAX_DELAYS, MAX_FAILURES, Kind
from hitl.loop import PermanentModelError
from hitl.policy import Policies
from hitl.runtime.registry import retry_job
from hitl.store.tables import AuditEventRow
from tests.engine.execution.support import refused
from tests.support.apps.bank import LARGE, POLICY, SMALL, Hook, Mood
from tests.support.stepped import DAY, LEASE, MINUTE, OPERATOR
from tests.support.stepped_tasks import Point

EVERY_TRY = [MINUTE] * MAX_FAILURES


def raising(error):
    def fail(*arguments):
        raise error

    return fail


def failed(rig):
    with rig.database.transaction() as tx:
        return jobs.failed(tx)


def test_a_job_that_keeps_raising_fails_its_workflow_and_can_be_retried(rig, bank):
    rig.model = raising(KeyError("content"))
    flow = rig.start(("pay", SMALL))
    rig.advance(*EVERY_TRY)
    (job,) = failed(rig)
    assert (flow.status, job.error) == ("FAILED", "KeyError('content')")
    assert "KeyError" in flow.error
    assert rig.told == [Kind.ALERT]

    rig.model = rig.follow_script
    rig.advance(DAY)
    assert flow.status == "FAILED"
    retry_job(rig.engine, job.job_id, OPERATOR)
    rig.work()
    assert (flow.status, bank.paid, rig.jobs()) == ("COMPLETED", [SMALL], [])
    assert [each.event for each in flow.events("job.")] == ["job.failed", "job.retried"]


def test_a_job_that_keeps_killing_its_worker_fails_instead_of_looping(rig):
    flow = rig.start()
    for _ in range(MAX_FAILURES):
        rig.take(Kind.ASK_MODEL).run_to(Point.MODEL).kill()
        rig.pass_time(LEASE)
        rig.sweep()
    rig.work()
    assert flow.status == "FAILED"
    assert "worker died" in flow.error


def test_a_start_that_keeps_failing_keeps_its_approval_for_the_retry(rig, bank, monkeypatch):
    flow = rig.start(("pay", LARGE)).approve()
    with monkeypatch.context() as patch:
        patch.setattr("hitl.records.calls.start", raising(RuntimeError("a bug")))
        rig.advance(*EVERY_TRY)
    assert (flow.status, flow.call.status) == ("FAILED", "READY")
    flow.retry()
    rig.work()
    assert (flow.status, bank.paid, failed(rig)) == ("COMPLETED", [LARGE], [])


def test_a_card_that_keeps_failing_alerts_its_tenant_and_stops_no_timer(rig):
    works = rig.channel
    broken = raising(RuntimeError("no such channel"))
    rig.channel = lambda job: (broken if job.kind == Kind.CARD else works)(job)
    flow = rig.start(("pay", LARGE), tenant="acme")
    rig.advance(*EVERY_TRY)
    (job,), (alert,) = failed(rig), rig.alerts()
    assert (alert.tenant, flow.status) == ("acme", "PAUSED_FOR_APPROVAL")
    assert f"hitl jobs retry {job.job_id}" in alert.detail
    rig.advance(15 * MINUTE)
    assert Kind.REMINDER in rig.told

    rig.channel = works
    retry_job(rig.engine, job.job_id, OPERATOR)
    rig.work()
    assert (failed(rig), rig.told[-1]) == ([], Kind.CARD)
    with refused("not_found"):
        retry_job(rig.engine, job.job_id, OPERATOR)


def test_a_service_that_is_down_is_waited_for_but_not_for_ever(rig):
    rig.channel = raising(jobs.RetryLater("Slack is down"))
    rig.start(("pay", LARGE))
    rig.advance(*EVERY_TRY, MINUTE)
    assert not failed(rig)
    rig.sql(f"UPDATE hitl.jobs SET delays = {MAX_DELAYS} WHERE kind = 'card'")
    rig.advance(2 * MINUTE)
    assert [(job.kind, job.error) for job in failed(rig)] == [(Kind.CARD, "Slack is down")]


def test_an_alert_that_cannot_be_told_raises_no_further_alert(rig):
    rig.model = raising(PermanentModelError("The model refused", "No."))
    rig.channel = raising(RuntimeError("no such channel"))
    rig.start(tenant="acme")
    rig.advance(*EVERY_TRY)
    assert ([job.kind for job in failed(rig)], len(rig.alerts())) == ([Kind.ALERT], 1)
    assert [row.tenant for row in rig.rows(AuditEventRow, AuditEventRow.event == "job.failed")] == [
        "acme"
    ]


@pytest.mark.parametrize(("causes", "messages"), [(["refused"] * 3, 1), (["refused", "unpaid"], 2)])
def test_failed_workflows_are_reported_collapsed_by_cause(rig, causes, messages):
    for cause in causes:
        rig.model = raising(PermanentModelError(cause, "In detail."))
        rig.start()
        rig.work(leave=Kind.ALERT)
    assert sum(alert.untold for alert in rig.alerts()) == len(causes)
    rig.work()
    assert rig.told == [Kind.ALERT] * messages

    rig.start()
    rig.advance(0, QUIET_PERIOD.total_seconds() - 1)
    assert len(rig.told) == messages
    rig.advance(1)
    assert len(rig.told) == messages + 1


def test_a_reconcile_job_that_cannot_reach_people_either_fails_visibly(rig, bank, tmp_path):
    bank.moods.append(Mood.RAISES_AFTER)
    bank.hook = Hook.CANNOT_TELL
    flow = rig.start(("transfer", SMALL), tenant="acme")
    rig.work(leave=Kind.RECONCILE)
    whole, folder = rig.engine, tmp_path / "policies"
    folder.mkdir()
    (folder / "zenith.toml").write_text(POLICY)
    rig.engine = replace(whole, policies=Policies(folder))
    rig.advance(*EVERY_TRY)
    (job,) = rig.jobs(Kind.RECONCILE)
    assert job.failed_at
    assert "has no policy" in job.error
    assert [alert.tenant for alert in rig.alerts()] == ["acme"]

    rig.engine = whole
    retry_job(rig.engine, job.job_id, OPERATOR)
    rig.work()
    assert flow.status == "PAUSED_FOR_RESOLUTION"
