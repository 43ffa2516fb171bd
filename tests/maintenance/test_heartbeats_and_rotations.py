"""Heartbeats and on-call rotations, which `hitl doctor` reports on."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from hitl.errors import Forbidden
from hitl.maintenance import heartbeats
from hitl.maintenance.heartbeats import Heartbeat
from hitl.policy.rotation import MAX_BYTES
from hitl.store.tables import AlertRow, HeartbeatRow, JobRow
from tests.cli.support import calendar
from tests.support.waiting import wait_until


def rows(shop, table):
    with shop.engine.database.transaction() as tx:
        return tx.all(sa.select(table))


def alive(shop):
    with shop.engine.database.transaction() as tx:
        return heartbeats.list_alive(tx, shop.engine.lease)


def who_decides(shop):
    """The first of these three whose vote counts. Only Ana is a fixed member."""
    approval_id = shop.pending()
    for email in ("olga@example.com", "pia@example.com", "ana@example.com"):
        try:
            shop.decide(approval_id, "REJECTED", approver=email)
            return email.split("@")[0]
        except Forbidden:
            continue


def test_a_process_is_alive_while_it_beats_and_gone_once_it_stops(shop):
    with Heartbeat(shop.engine, "tools").in_background():
        (seen,) = wait_until(lambda: alive(shop))
    assert (seen.duty, seen.policy_digest) == ("tools", shop.engine.policies.digest)
    assert rows(shop, HeartbeatRow) == []


def test_a_killed_process_counts_for_a_lease_and_is_forgotten_after_a_day(shop):
    Heartbeat(shop.engine, "tools").beat()
    for wait, remembered in [("31s", 1), ("1d", 0)]:
        shop.advance(wait)
        with shop.engine.database.transaction() as tx:
            heartbeats.delete_stale(tx)
        assert (len(alive(shop)), len(rows(shop, HeartbeatRow))) == (0, remembered)


def test_beating_outlives_an_error(shop, monkeypatch):
    heartbeat = Heartbeat(replace(shop.engine, lease=timedelta(seconds=0.03)), "web")
    beat, faults = heartbeat.beat, [RuntimeError("once")]

    def falter():
        if faults:
            raise faults.pop()
        beat()

    monkeypatch.setattr(heartbeat, "beat", falter)
    with heartbeat.in_background():
        wait_until(lambda: alive(shop))
    assert faults == []


def test_a_bad_policy_is_reported_once_and_cleared_when_mended(shop):
    heartbeat, digest = Heartbeat(shop.engine, "web"), shop.engine.policies.digest
    shop.change_policy("quorum", "qourum")
    heartbeat.beat()
    heartbeat.beat()
    (seen,), (alert,) = alive(shop), rows(shop, AlertRow)
    assert "qourum" in seen.policy_problems[0]
    assert (seen.policy_digest, alert.untold) == (digest, 1)
    shop.change_policy("qourum", "quorum")
    heartbeat.beat()
    assert alive(shop)[0].policy_problems == []


def test_whoever_is_on_call_decides_and_no_decision_reads_the_feed(shop, feed):
    assert [who_decides(shop), who_decides(shop)] == ["olga", "olga"]
    assert feed.reads == 1
    feed.body = calendar("pia@example.com")
    shop.advance("6m")
    assert who_decides(shop) == "pia"
    assert rows(shop, AlertRow) == []


def test_a_gap_falls_back_to_the_fixed_members_and_is_reported_once(shop, feed):
    feed.body = calendar("olga@example.com", hours=0.2)
    assert who_decides(shop) == "olga"
    shop.advance("17m")
    assert who_decides(shop) == "ana"
    (told,) = rows(shop, AlertRow)
    assert "`support`" in told.title
    assert "Nobody is on call" in told.detail
    shop.advance("30m")
    assert rows(shop, AlertRow) == [told]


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
def test_a_dead_feed_is_reported_and_after_an_hour_falls_back(shop, feed, status, body, cause):
    shop.work()
    feed.status, feed.body = status, body
    shop.advance("6m")
    (alert,) = rows(shop, AlertRow)
    assert cause in alert.detail
    assert "private-key" not in alert.detail
    assert who_decides(shop) == "olga"
    shop.advance("55m")
    assert who_decides(shop) == "ana"

    feed.status, feed.body = 200, calendar("pia@example.com")
    shop.advance("6m")
    assert who_decides(shop) == "pia"


def test_a_calendar_file_is_read_and_dropped_with_its_group(shop):
    line = '[groups.support]\non_call = "rota.ics"'
    shop.change_policy("[groups.support]", line)
    assert who_decides(shop) == "ana"
    assert "No such file" in rows(shop, AlertRow)[0].detail
    Path("rota.ics").write_bytes(calendar("olga@example.com"))
    shop.advance("6m")
    assert who_decides(shop) == "olga"
    shop.change_policy(line, "[groups.support]")
    shop.advance("6m")
    assert "rotation" not in {job.kind for job in rows(shop, JobRow)}


def test_a_worker_warns_once_of_each_policy_with_a_doubtful_rule(shop, caplog):
    heartbeat = Heartbeat(shop.engine, "tools")
    heartbeat.beat()
    shop.change_policy("5000", "'5000'")
    heartbeat.beat()
    heartbeat.beat()
    (warned,) = [record for record in caplog.records if record.msg == "policy.misfit"]
    assert "is a number, but is compared with '5000'" in warned.problem
