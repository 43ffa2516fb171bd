"""Real restores and promotions, which hitl must notice without being told."""

from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta

import pytest
import sqlalchemy as sa
from redis import Redis

from hitl import jobs
from hitl.embedded.servers import run_postgres, run_redis
from hitl.engine import restores
from hitl.engine.execution.recover import confirm_nothing_lost
from hitl.errors import Conflict
from hitl.jobs import Kind
from hitl.maintenance.heartbeats import Heartbeat
from hitl.runtime.broker import Broker
from hitl.runtime.redis_commit_log import RedisCommitLog
from hitl.store import schema
from hitl.store.database import Database
from hitl.store.tables import AuditEventRow, DatabaseIdentityRow, HoldRow
from tests.cli.conftest import Cli
from tests.support import backups
from tests.support.apps.bank import LARGE, Bank
from tests.support.stepped import LEASE, OPERATOR, QUIET, SWEEP, Flow, Rig
from tests.support.waiting import wait_until


class Deployment:
    """One process's engine on servers of its own. `restart` gives it a new process's memory."""

    def __init__(self, stack, server, folder, url=None):
        self._stack, self._folder, self._url = stack, folder, url or server.url
        self.postgres = server
        self.redis = stack.enter_context(run_redis())
        self.bank = Bank()
        self.rig = None
        self.restart()

    def restart(self):
        earlier = self.rig
        rig = Rig(
            self._url, self._folder, self.bank, shared_log=RedisCommitLog(Broker(self.redis.url))
        )
        self.rig = self._stack.enter_context(closing(rig))
        if earlier:
            rig.pass_time((earlier.now - rig.now).total_seconds())

    def flush_redis(self):
        with Redis.from_url(self.redis.url) as client:
            client.flushall()

    def approved_payment(self):
        flow = self.rig.start(("pay", LARGE)).approve()
        self.monitor()
        return flow

    def monitor(self):
        restores.monitor(self.rig.database, timedelta(seconds=LEASE))

    def advance(self, *spans):
        for seconds in spans:
            self.rig.pass_time(seconds)
            self.monitor()
            self.rig.advance(0)

    def view(self, flow):
        return Flow(self.rig, flow.tenant, flow.workflow_id)

    @property
    def hold(self):
        return next(iter(self.rig.rows(HoldRow)), None)

    @property
    def recoveries(self):
        events = self.rig.rows(AuditEventRow, AuditEventRow.event.startswith("recovery."))
        return [(each.event, each.data.get("outcome")) for each in sorted(events)]


@pytest.fixture(scope="module")
def server():
    with run_postgres(durable=False) as running:
        yield running


@pytest.fixture
def site(server, tmp_path):
    with closing(Database(server.url)) as database:
        with database.engine.begin() as connection:
            connection.exec_driver_sql("DROP SCHEMA IF EXISTS hitl CASCADE")
        schema.migrate(database)
    with ExitStack() as stack:
        yield Deployment(stack, server, tmp_path)


DUMP = backups.dump, backups.restore_dump
STANDBY = backups.snapshot, backups.promote_lagging_standby
SNAPSHOT = backups.snapshot, backups.restore_snapshot


def pay_and_forget(site, way):
    back_up, restore = way
    flow = site.approved_payment()
    backup = back_up(site.postgres)
    site.rig.work()
    assert site.bank.paid == [LARGE]
    restore(site.postgres, backup)
    return flow


@pytest.mark.parametrize(
    ("way", "flushed", "restarted"),
    [
        pytest.param(DUMP, False, False, id="dump"),
        pytest.param(DUMP, True, True, id="dump, with no memory anywhere"),
        pytest.param(STANDBY, False, False, id="standby"),
        pytest.param(STANDBY, True, True, id="standby, with no memory anywhere"),
        pytest.param(SNAPSHOT, True, False, id="snapshot, which only a process can tell"),
        pytest.param(SNAPSHOT, False, True, id="snapshot, which only Redis can tell"),
    ],
)
def test_a_forgotten_payment_is_held_until_a_person_recovers(site, way, flushed, restarted):
    flow = pay_and_forget(site, way)
    if flushed:
        site.flush_redis()
    if restarted:
        site.restart()

    site.rig.advance(LEASE)  # The worker notices by itself, before beat's periodic check.
    assert "Held by hitl: The database" in site.view(flow).call.reason
    site.advance(SWEEP, LEASE, LEASE)
    (alert,) = site.rig.alerts()
    assert "hitl recover" in alert.detail
    assert Kind.ALERT in site.rig.told
    with pytest.raises(Conflict, match="hitl recover"):
        site.rig.release()

    site.rig.recover()
    site.advance(QUIET)
    assert (site.hold, site.view(flow).statuses, site.bank.paid) == (None, ["UNKNOWN"], [LARGE])
    assert site.recoveries == [("recovery.needed", None), ("recovery.finished", "recovered")]


def test_a_failover_is_noticed_on_a_server_that_refuses_to_tell_its_timeline(tmp_path):
    with run_postgres(durable=False) as server, ExitStack() as stack:
        with closing(Database(server.url)) as admin, admin.engine.begin() as connection:
            connection.exec_driver_sql(
                "CREATE ROLE app LOGIN PASSWORD 'app'; GRANT CREATE ON DATABASE postgres TO app; "
                "REVOKE EXECUTE ON FUNCTION pg_walfile_name, pg_control_system FROM PUBLIC"
            )
        url = sa.make_url(server.url).set(username="app", password="app").render_as_string(False)
        with closing(Database(url)) as database:
            schema.migrate(database)
        site = Deployment(stack, server, tmp_path, url)
        flow = pay_and_forget(site, STANDBY)
        site.restart()

        site.advance(LEASE, LEASE)

        assert [each.timeline for each in site.rig.rows(DatabaseIdentityRow)] == [None]
        assert site.hold.reason == restores.Cause.LOST_COMMITS
        assert (site.view(flow).statuses, site.bank.paid) == (["READY"], [LARGE])


def test_the_same_backup_restored_again_after_recovering_is_noticed_again(site):
    flow = site.approved_payment()
    first, second = backups.snapshot(site.postgres), backups.snapshot(site.postgres)
    site.rig.work()
    backups.restore_snapshot(site.postgres, first)
    site.rig.recover()
    backups.restore_snapshot(site.postgres, second)
    site.restart()

    site.advance(LEASE)

    assert (site.view(flow).statuses, site.bank.paid) == (["READY"], [LARGE])


def test_low_risk_calls_and_an_operators_own_hold_are_left_alone(site):
    pay_and_forget(site, DUMP)
    lookup = site.rig.start(("lookup", 0))
    site.rig.work()
    assert lookup.status == "COMPLETED"

    site.rig.hold()
    site.rig.release()
    assert site.hold.for_recovery
    site.rig.hold()
    site.rig.recover()
    assert site.hold.placed_by == OPERATOR.name


def test_a_clean_switch_over_goes_on_by_itself_and_alerts_nobody(site):
    flow = site.approved_payment()
    worker = Heartbeat(site.rig.engine, "tools")
    worker.beat()
    backups.switch_over(site.postgres)

    site.advance(0, SWEEP)
    assert (flow.statuses, site.bank.paid) == (["READY"], [])
    worker.beat()
    site.advance(SWEEP)

    assert (flow.status, site.bank.paid, site.rig.alerts()) == ("COMPLETED", [LARGE], [])
    assert site.recoveries == [("recovery.needed", None), ("recovery.finished", "proven")]


def flush(site):
    site.flush_redis()


def lose_a_worker(site):
    """It may have started a call that it could not tell Redis of."""
    site.rig.sql("UPDATE hitl.last_sweep SET swept_at = hitl.now()")
    Heartbeat(site.rig.engine, "tools").beat()


def restart_redis_from_its_disk(site):
    """Its list then looks whole, though it may lack the newest commits."""
    with Redis.from_url(site.redis.url) as client:
        saved = {key: client.dump(key) for key in client.scan_iter()}
    site.redis.stop()
    site.redis.start()
    with Redis.from_url(site.redis.url) as client:
        for key, value in saved.items():
            client.restore(key, 0, value)


@pytest.mark.parametrize("doubt", [flush, lose_a_worker, restart_redis_from_its_disk])
def test_without_a_proof_a_switch_over_waits_for_a_persons_word(site, doubt):
    flow = site.approved_payment()
    doubt(site)
    backups.switch_over(site.postgres)

    site.advance(0, SWEEP, LEASE, SWEEP)
    assert (site.bank.paid, len(site.rig.alerts())) == ([], 1)

    confirm_nothing_lost(site.rig.database, site.hold, OPERATOR)
    site.advance(SWEEP, LEASE)
    assert (flow.status, site.bank.paid, site.hold) == ("COMPLETED", [LARGE], None)


def test_a_failover_that_lost_only_a_cancel_is_no_clean_one(site):
    flow = site.approved_payment()
    standby = backups.snapshot(site.postgres)
    flow.cancel()
    backups.promote_lagging_standby(site.postgres, standby)
    site.restart()

    site.advance(SWEEP, SWEEP, LEASE)

    assert (site.bank.paid, site.hold.reason) == ([], restores.Cause.LOST_COMMITS)


def test_a_start_made_while_redis_was_away_reaches_it_afterwards(site):
    site.approved_payment()
    snapshot = backups.snapshot(site.postgres)
    site.redis.stop()
    site.rig.work()
    site.redis.start()
    with Redis.from_url(site.redis.url) as client:
        wait_until(lambda: client.keys("hitl:*:commits:*"), what="the commits to be sent")
    backups.restore_snapshot(site.postgres, snapshot)
    site.restart()

    site.advance(LEASE)

    assert site.bank.paid == [LARGE]


@contextmanager
def redis_refusing(site):
    """It keeps its data meanwhile, as one that is slow or still starting does."""
    with Redis.from_url(site.redis.url) as client:
        client.acl_setuser("default", enabled=True, commands=["-lrange"])
        yield
        client.acl_setuser("default", enabled=True, commands=["+lrange"])


def test_nothing_starts_on_a_restored_snapshot_while_redis_cannot_be_asked(site):
    pay_and_forget(site, SNAPSHOT)
    with redis_refusing(site):
        site.restart()
        site.advance(LEASE, LEASE)
        assert (site.bank.paid, site.hold.reason) == ([LARGE], restores.Cause.UNCHECKED)

    site.advance(SWEEP, LEASE)

    assert (site.bank.paid, site.hold.reason) == ([LARGE], restores.Cause.LOST_COMMITS)
    assert "--nothing-lost" not in site.rig.alerts()[0].detail


def test_after_a_mere_restart_calls_go_on_once_redis_answers(site):
    site.approved_payment()
    site.postgres.stop()
    site.postgres.start()
    with redis_refusing(site):
        site.advance(LEASE)
        assert site.bank.paid == []

    site.advance(SWEEP)

    assert (site.bank.paid, site.hold, site.rig.alerts()) == ([LARGE], None, [])


def test_an_outage_of_redis_alone_holds_nothing(site):
    site.approved_payment()
    with redis_refusing(site):
        site.restart()
        site.advance(LEASE)
    assert (site.bank.paid, site.recoveries) == ([LARGE], [])


def test_a_script_cannot_say_that_nothing_was_lost_when_commits_are_missing(site):
    pay_and_forget(site, SNAPSHOT)
    cli = Cli({"DATABASE_URL": site.postgres.url, "REDIS_URL": site.redis.url})

    assert "Commits are missing" in cli.refusal("recover", "--nothing-lost")
    assert site.hold.reason == restores.Cause.LOST_COMMITS
    cli.run("recover", "--nothing-lost", "--yes")
    assert site.hold is None


@pytest.mark.parametrize("immediate", [False, True], ids=["restart", "crash"])
def test_a_database_that_only_stopped_holds_nothing(site, immediate):
    site.approved_payment()
    site.rig.sql("VACUUM FULL hitl.audit_events")
    site.postgres.stop(immediate)
    site.postgres.start()
    site.flush_redis()
    site.restart()

    site.advance(LEASE)

    assert (site.bank.paid, site.recoveries) == ([LARGE], [])


def test_a_second_failover_during_recovery_keeps_the_hold(site):
    pay_and_forget(site, DUMP)
    hold = restores.current_hold(site.rig.database)
    site.rig.pass_time(1)
    backups.switch_over(site.postgres)

    with pytest.raises(Conflict, match="again meanwhile"):
        confirm_nothing_lost(site.rig.database, hold, OPERATOR)
    site.advance(SWEEP, SWEEP, LEASE)

    assert site.bank.paid == [LARGE]


def test_a_worker_cannot_finish_the_new_job_that_was_given_its_old_jobs_id(site):
    def start_and_claim():
        site.rig.start(("lookup", 0))
        (job,) = site.rig.jobs(Kind.ASK_MODEL)
        with site.rig.database.transaction() as tx:
            return jobs.claim(tx, job.job_id, timedelta(seconds=LEASE))

    backup = backups.dump(site.postgres)
    # After the restore, the alert's job will take this id.
    site.rig.sql("SELECT nextval(pg_get_serial_sequence('hitl.jobs', 'job_id'))")
    old = start_and_claim()
    backups.restore_dump(site.postgres, backup)
    site.rig.pass_time(1)
    new = start_and_claim()

    assert (new.job_id, new.fence) == (old.job_id, old.fence)
    with pytest.raises(jobs.LeaseLost), site.rig.database.transaction() as tx:
        jobs.check(tx, old)


def test_a_result_that_arrives_after_its_start_was_forgotten_is_kept(site):
    flow = site.approved_payment()
    backup = backups.dump(site.postgres)
    running = site.rig.after_effect()
    backups.restore_dump(site.postgres, backup)

    running.finish()
    site.rig.recover()
    site.advance(QUIET)

    assert (flow.statuses, flow.status, site.bank.paid) == (["SUCCEEDED"], "COMPLETED", [LARGE])


def test_a_run_whose_whole_call_was_forgotten_is_told_to_people(site):
    backup = backups.dump(site.postgres)
    call = site.approved_payment().call
    running = site.rig.after_effect()
    backups.restore_dump(site.postgres, backup)

    running.finish()

    assert sum(call.call_id in alert.detail for alert in site.rig.alerts()) == 1
