"""The stores as platforms provide them: behind a pooler, over TLS, tuned for something else."""

import os
import subprocess
from contextlib import closing, contextmanager

import psutil
import pytest
import sqlalchemy as sa

from hitl.embedded.binaries import server_bin_dir
from hitl.embedded.ports import LOOPBACK, free_port
from hitl.errors import BrokerUnavailable, DatabaseUnavailable
from hitl.runtime.broker import Broker
from hitl.store import schema
from hitl.store.database import Database
from tests.store.outages import count, read_only, write
from tests.support.cluster import running_cluster
from tests.support.cluster_steps import assert_paid_once, paused, pay_then_finish
from tests.support.programs import require
from tests.support.waiting import wait_until


@contextmanager
def serving(command, **options):
    with subprocess.Popen(command, **options) as server:
        try:
            wait_until(lambda: psutil.Process(server.pid).net_connections("tcp"), what=command[0])
            yield
        finally:
            server.kill()


@contextmanager
def pgbouncer(folder, database_url):
    """In transaction mode, with so few connections that every client must share. TLS only."""
    url, port = sa.make_url(database_url), free_port()
    (folder / "users").write_text(f'"{url.username}" "{url.password or ""}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={url.host} port={url.port or 5432}\n[pgbouncer]\n"
        f"listen_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\n"
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        "server_login_retry = 0\n"
        "client_tls_sslmode = require\nclient_tls_key_file = key\n"
        "client_tls_cert_file = certificate\n"
    )
    account = ["--user", "nobody"] if os.geteuid() == 0 else []
    with serving([require("pgbouncer"), "--quiet", *account, "pgbouncer.ini"], cwd=folder):
        tls = {"sslmode": "verify-full", "sslrootcert": str(folder / "certificate")}
        yield url.set("postgres", host=LOOPBACK, port=port, query=tls).render_as_string(False)


@pytest.fixture(scope="module")
def rediss(folder):
    port = free_port()
    flags = f"--bind {LOOPBACK} --port 0 --tls-port {port} --tls-auth-clients no"
    flags += " --tls-cert-file certificate --tls-key-file key"
    with serving([server_bin_dir() / "valkey-server", *flags.split(), "--save", ""], cwd=folder):
        yield f"rediss://{LOOPBACK}:{port}"


def test_everything_works_behind_pgbouncer_and_over_tls(
    tmp_path, folder, rediss, claude, _hitl_databases
):
    claude.respond = pay_then_finish
    env = claude.env | {"REDIS_URL": f"{rediss}/0?ssl_ca_certs={folder / 'certificate'}"}
    with (
        _hitl_databases.fresh(migrated=False) as direct,
        pgbouncer(folder, direct) as url,
        running_cluster(tmp_path, url, env) as cluster,
    ):
        schema.migrate(cluster.database)
        cluster.start_all()
        workflows = dict(paused(cluster) for _ in range(4))
        for approval_id in workflows.values():
            cluster.decide(approval_id).raise_for_status()
        for workflow_id in workflows:
            assert_paid_once(cluster, workflow_id)

        assert '"level": "error"' not in cluster.logs()
        with cluster.database.engine.connect() as neighbour:  # No setting of ours leaks to it.
            assert neighbour.exec_driver_sql("SHOW statement_timeout").scalar() == "0"
            assert not neighbour.exec_driver_sql("SELECT FROM pg_prepared_statements").all()


def test_pgbouncer_keeps_no_session_that_was_found_read_only(folder, database_url):
    with pgbouncer(folder, database_url) as url, closing(Database(url)) as database:
        with read_only(database_url):
            with pytest.raises(DatabaseUnavailable, match="read-only"):
                write(database)
            assert count(database) == 0  # This leaves a read-only session in PgBouncer's pool.

        for key in "abcd":
            write(database, key)
        assert count(database) == 4


# Kombu shares a pool between URLs that differ only in their options, hence a database for each.
@pytest.mark.parametrize("rest", ["1", "2?ssl_cert_reqs=required", "3?ssl_check_hostname=true"])
def test_a_redis_certificate_that_nobody_vouches_for_is_refused(rediss, rest):
    with pytest.raises(BrokerUnavailable, match="certificate verify failed"):
        Broker(f"{rediss}/{rest}").depths()


def test_a_url_can_say_not_to_check_the_certificate(rediss):
    assert not any(Broker(f"{rediss}/4?ssl_cert_reqs=none").depths().values())


@pytest.mark.parametrize(("theirs", "ours"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_durable_whatever_the_servers_default(database_url, theirs, ours):
    url = sa.make_url(database_url).update_query_dict({"options": f"-csynchronous_commit={theirs}"})
    with closing(Database(url.render_as_string(False))) as database, database.transaction() as tx:
        assert tx.execute(sa.text("SHOW synchronous_commit")).scalar() == ours
