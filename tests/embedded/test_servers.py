import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import psycopg2
import pytest
from redis import AuthenticationError, Redis

from hitl.embedded.servers import run_postgres, run_redis
from hitl.errors import ConfigError, Conflict
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def query(url, sql):
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def database():
    with run_postgres(durable=False) as server:
        yield server


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("server_encoding", "UTF8"),
        ("max_connections", "300"),
        ("listen_addresses", "127.0.0.1"),
        ("is_superuser", "on"),
        ("fsync", "off"),
    ],
)
def test_postgres_is_set_up_as_promised(database, setting, value):
    assert query(database.url, f"SHOW {setting}") == (value,)


def test_postgres_refuses_a_wrong_password(database):
    with pytest.raises(psycopg2.OperationalError, match="password authentication failed"):
        psycopg2.connect(database.url, password="guess")


def test_committed_rows_survive_a_crash_and_can_be_dumped(database):
    query(database.url, "CREATE TABLE kept AS SELECT lower('ÉTÉ') AS word; SELECT 1")
    database.stop(immediate=True)
    with pytest.raises(psycopg2.OperationalError):
        query(database.url, "SELECT 1")
    database.start()
    assert "été" in subprocess.check_output([database.bin / "pg_dump", database.url], text=True)


def test_a_folder_in_a_private_home_keeps_its_data_and_has_one_user_at_a_time(tmp_path):
    home = tmp_path / "a private home"
    home.mkdir(mode=0o700)
    folder = home / ".hitl" / "postgres"
    (folder / "data.new" / "left by an interrupted first run").mkdir(parents=True)
    with run_postgres(folder) as first:
        query(first.url, "CREATE TABLE kept AS SELECT 42 AS answer; SELECT 1")
        with pytest.raises(Conflict, match="Another process"), run_postgres(folder):
            pass
    with run_postgres(folder) as second:
        assert query(second.url, "SELECT answer, current_setting('fsync') FROM kept") == (42, "on")
    assert home.stat().st_mode & 0o777 == 0o700


def test_redis_needs_its_password_and_restarts_empty():
    with run_redis() as server, Redis.from_url(server.url) as client:
        client.set("key", "value")
        with pytest.raises(AuthenticationError):
            Redis.from_url(f"redis://127.0.0.1:{server.port}").get("key")
        server.stop()
        with ThreadPoolExecutor() as short_lived:
            short_lived.submit(server.start).result()
        assert client.dbsize() == 0


def test_a_frozen_server_is_still_stopped_on_exit():
    with run_redis() as server:
        pid = server.pid
        os.kill(pid, signal.SIGSTOP)
    assert is_gone(pid)


def test_a_server_that_cannot_start_shows_its_log():
    with run_redis() as server:
        server.stop()
        with socket.socket() as squatter:
            squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            squatter.bind(("127.0.0.1", server.port))
            squatter.listen()
            with pytest.raises(ConfigError, match="Address already in use"):
                server.start()


OWNER = """
import sys
from hitl.embedded.servers import run_postgres, run_redis
with run_postgres(durable=False) as database, run_redis() as broker:
    print(database.pid, broker.pid, flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda sent: sent.name)
def test_no_process_outlives_the_owner(ending, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
    ) as owner:
        servers = [int(pid) for pid in owner.stdout.readline().split()]
        assert [os.getsid(pid) == owner.pid for pid in servers] == [False, False]
        family = [child.pid for child in psutil.Process(owner.pid).children(recursive=True)]
        os.killpg(owner.pid, ending)
        wait_until(lambda: all(map(is_gone, family)), what="the servers to end")
