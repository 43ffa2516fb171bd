"""Heartbeats and on-call rotations, which `hitl doctor` reports on."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from hitl.errors import Forbidden
from hitl.maintenance import heartbeats
from hitl.maintenance.heartbeats import Heartbeat
from hitl.policy.rotation import MAX_BYTES
from hitl.store.tables import AlertRow, HeartbeatRow, JobRow
from tests.support.fakes.on_call import calendar
from tests.support.waiting import wait_until


def alive(cli_system):
    with cli_system.engine.database.transaction() as tx:
        return heartbeats.list_alive(tx, cli_system.engine.lease)


def who_decides(cli_system):
    """The first of these three whose vote counts. Only Ana is a fixed member."""
    approval_id = cli_system.ask()
    for email in ("olga@example.com", "pia@example.com", "ana@example.com"):
        try:
            cli_system.decide(approval_id, "REJECTED", approver=email)
            return email.split("@")[0]
        except Forbidden:
            continue


def test_a_process_is_alive_while_it_beats_and_gone_once_it_stops(cli_system):
    with Heartbeat(cli_system.engine, "tools").in_background():
        (seen,) = wait_until(lambda: alive(cli_system))
    assert (seen.duty, seen.policy_digest) == ("tools", cli_system.engine.policies.digest)
    assert cli_system.rows(HeartbeatRow) == []


def test_a_killed_process_counts_for_a_lease_and_is_forgotten_after_a_day(cli_system):
    Heartbeat(cli_system.engine, "tools").beat()
    for wait, remembered in [("31s", 1), ("1d", 0)]:
        cli_system.advance(wait)
        with cli_system.engine.database.transaction() as tx:
            heartbeats.delete_stale(tx)
        assert (len(alive(cli_system)), len(cli_system.rows(HeartbeatRow))) == (0, remembered)


def test_beating_outlives_an_error(cli_system, monkeypatch):
    heartbeat = Heartbeat(replace(cli_system.engine, lease=timedelta(seconds=0.03)), "web")
    beat, faults = heartbeat.beat, [RuntimeError("once")]

    def falter():
        if faults:
            raise faults.pop()
        beat()

    monkeypatch.setattr(heartbeat, "beat", falter)
    with heartbeat.in_background():
        wait_until(lambda: alive(cli_system))
    assert faults == []


def test_a_bad_policy_is_reported_once_and_cleared_when_mended(cli_system):
    heartbeat, digest = Heartbeat(cli_system.engine, "web"), cli_system.engine.policies.digest
    cli_system.edit_policy("quorum", "qourum", valid=False)
    heartbeat.beat()
    heartbeat.beat()
    (seen,), (alert,) = alive(cli_system), cli_system.rows(AlertRow)
    assert "qourum" in seen.policy_problems[0]
    assert (seen.policy_digest, alert.untold) == (digest, 1)
    cli_system.edit_policy("qourum", "quorum")
    heartbeat.beat()
    assert alive(cli_system)[0].policy_problems == []


def test_whoever_is_on_call_decides_and_no_decision_reads_the_feed(cli_system, feed):
    assert [who_decides(cli_system), who_decides(cli_system)] == ["olga", "olga"]
    assert feed.reads == 1
    feed.body = calendar("pia@example.com")
    cli_system.advance("6m")
    assert who_decides(cli_system) == "pia"
    assert cli_system.rows(AlertRow) == []


def test_a_gap_falls_back_to_the_fixed_members_and_is_reported_once(cli_system, feed):
    feed.body = calendar("olga@example.com", hours=0.2)
    assert who_decides(cli_system) == "olga"
    cli_system.advance("17m")
    assert who_decides(cli_system) == "ana"
    (told,) = cli_system.rows(AlertRow)
    assert "`support`" in told.title
    assert "Nobody is on call" in told.detail
    cli_system.advance("30m")
    assert cli_system.rows(AlertRow) == [told]


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (404, b"", "answered 404"),
        (None, b"", "cannot be reached"),
        (200, b"<html>Sign in</html>", "sign-in page"),
        (200, b"x" * (MAX_BYTES + 1), "larger than the limit"),
    ],
    ids=["gone", "hangs up", "sign-in page", "huge"],
)
def test_a_dead_feed_is_reported_and_after_an_hour_falls_back(
    cli_system, feed, status, body, cause
):
    cli_system.work()
    feed.status, feed.body = status, body
    cli_system.advance("6m")
    (alert,) = cli_system.rows(AlertRow)
    assert cause in alert.detail
    assert "private-key" not in alert.detail
    assert who_decides(cli_system) == "olga"
    cli_system.advance("55m")
    assert who_decides(cli_system) == "ana"

    feed.status, feed.body = 200, calendar("pia@example.com")
    cli_system.advance("6m")
    assert who_decides(cli_system) == "pia"


def test_a_calendar_file_is_read_and_dropped_with_its_group(cli_system):
    line = '[groups.support]\non_call = "rota.ics"'
    cli_system.edit_policy("[groups.support]", line)
    assert who_decides(cli_system) == "ana"
    assert "No such file" in cli_system.rows(AlertRow)[0].detail
    Path("rota.ics").write_bytes(calendar("olga@example.com"))
    cli_system.advance("6m")
    assert who_decides(cli_system) == "olga"
    cli_system.edit_policy(line, "[groups.support]")
    cli_system.advance("6m")
    assert "rotation" not in {job.kind for job in cli_system.rows(JobRow)}


def test_a_worker_warns_once_of_each_policy_with_a_doubtful_rule(cli_system, caplog):
    heartbeat = Heartbeat(cli_system.engine, "tools")
    heartbeat.beat()
    cli_system.edit_policy("5000", "'5000'")
    heartbeat.beat()
    heartbeat.beat()
    (warned,) = [record for record in caplog.records if record.msg == "policy.misfit"]
    assert "is a number, but is compared with '5000'" in warned.problem
