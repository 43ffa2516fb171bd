from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from hitl.audit import seals
from hitl.audit.keys import Signer
from hitl.audit.seals import Sealer
from hitl.errors import ConfigError, InvalidInput
from hitl.maintenance.seal_audit import make_seal_task
from hitl.settings import Settings
from tests.audit.trail import KEY, SECRET, record
from tests.support.system import together
from tests.support.waiting import wait_until


@pytest.fixture
def sealer(database):
    return Sealer(database, Signer(SECRET))


def sealed(database):
    return [seq for seal in seals.iter_seals(database, 1, 10**6) for seq, _ in seal.events]


def test_beat_seals_and_a_worker_copies(cli, cluster):  # The policy file of the latter counts.
    (folder := cluster.folder / "copy").mkdir()
    cluster.env |= {"HITL_AUDIT_KEY": SECRET, "HITL_AUDIT_COPY": str(folder)}
    beat, _ = cluster.beat(), cluster.worker("control")
    cluster.token("agent")

    wait_until(lambda: list(folder.glob("*/*.jsonl")), 60)

    url = cluster.env["DATABASE_URL"]
    report = cli.json("audit", "verify", "--key", KEY, "--copy", folder, DATABASE_URL=url)
    assert (report["sealed"], report["unsealed"], report["copied"]) == (1, 0, 1)
    assert KEY in beat.container.logs()
    assert SECRET not in beat.container.logs()


def test_beat_refuses_a_malformed_setting_as_it_starts(database):
    with pytest.raises(InvalidInput, match="HITL_AUDIT_PUBLIC_KEYS"):
        make_seal_task(database, Settings.model_construct(hitl_audit_public_keys="abc"), store=None)
    with pytest.raises(ConfigError, match="s3://BUCKET"):
        make_seal_task(
            database, Settings.model_construct(hitl_audit_copy="gs://bucket"), store=None
        )


def test_a_decision_waits_neither_for_a_sealer_nor_for_another_writer(trail, system, database):
    approval_id = system.ask()
    with database.transaction() as sealers, database.transaction() as writers:
        assert seals.append_seal(sealers, Signer(SECRET), up_to=10**6)
        record(writers)

        system.decide(approval_id, "APPROVED", approver="ana@example.com")

        assert system.ran == [("A-100", 8000)]
    assert trail.verify()["unsealed"] > 0


@pytest.mark.parametrize("commits", [True, False])
def test_a_slow_transaction_is_never_skipped(trail, database, sealer, commits):
    with database.engine.connect() as slow:
        slow.exec_driver_sql(
            "INSERT INTO hitl.audit_events (event, actor, via, tenant, trace_id, data) "
            "VALUES ('hold.placed', 'slow', 'CLI', 'default', 'trace', '{}')"
        )
        trail.add(2)
        assert [sealer.seal(), sealer.seal(), trail.seal()] == [0, 0, 0]
        slow.commit() if commits else slow.rollback()

    sealer.seal()

    assert sealed(database) == ([1, 2, 3] if commits else [2, 3])
    assert trail.verify()["ok"]


def test_sealing_goes_on_when_there_is_always_a_writer(trail, database, sealer):
    with ExitStack() as first:
        record(first.enter_context(database.transaction()))
        trail.add()
        assert sealer.seal() == 0
        with database.transaction() as second:
            record(second)
            trail.add()
            first.close()
            sealer.seal()
            assert sealed(database) == [1, 2]
    sealer.seal()
    assert sealed(database) == [1, 2, 3, 4]


def test_of_two_sealers_with_the_same_head_the_second_adds_nothing(trail, database):
    trail.add(3)
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() "
    waiting += "AND wait_event_type = 'Lock'"
    with ExitStack() as first:
        assert (
            seals.append_seal(first.enter_context(database.transaction()), Signer(SECRET), 2) == 2
        )

        def commit_once_the_second_waits():
            wait_until(lambda: trail.sql(waiting))
            first.close()

        assert together(trail.seal, commit_once_the_second_waits)[0] == 0
    assert trail.seal() == 1
    assert sealed(database) == [1, 2, 3]


def test_sealers_and_writers_at_once_seal_every_event_once(trail, database, monkeypatch):
    monkeypatch.setattr(seals, "MAX_EVENTS_PER_SEAL", 7)

    def write():
        for _ in range(25):
            trail.add(2)

    def seal():
        own = Sealer(database, Signer(SECRET))
        counts = []
        wait_until(lambda: counts.append(own.seal()) or len(sealed(database)) >= 150)
        return sum(counts)

    *_, one, other = together(write, write, write, seal, seal)

    assert one + other == 150
    assert sealed(database) == list(range(1, 151))
    assert trail.verify()["sealed"] == 150


def test_a_turn_is_bounded_so_that_timers_do_not_wait_for_a_backlog(trail, sealer, monkeypatch):
    monkeypatch.setattr(seals, "MAX_EVENTS_PER_SEAL", 1)
    trail.add(30)
    assert [sealer.seal(), sealer.seal(), sealer.seal()] == [25, 5, 0]


@pytest.mark.parametrize(
    "change", ["UPDATE hitl.audit_seals SET key = ''", "TRUNCATE hitl.audit_seals"]
)
def test_seals_are_append_only(database, change):
    with pytest.raises(sa.exc.DBAPIError, match="append-only"), database.transaction() as tx:
        tx.execute(sa.text(change))
