"""Backs up, restores and fails over an embedded PostgreSQL, which keeps its address throughout."""

import os
import shutil
import subprocess
from contextlib import closing
from itertools import count

import psycopg2

_numbers = count()


def dump(server, url=None):
    path = _data(server).with_name(f"dump-{next(_numbers)}")
    _run(server, "pg_dump", "--format=custom", "--file", path, url or server.url)
    return path


def restore_dump(server, path, url=None):
    """Replaces the tables in place, while clients stay connected."""
    script = path.with_suffix(".sql")
    _run(server, "pg_restore", "--file", script, path)
    # In a deadlock with a client, the client gives way.
    drop = """
        SET deadlock_timeout = '1min';
        DROP SCHEMA hitl CASCADE
    """
    steps = ["--single-transaction", "--command", drop, "--file", script]
    _run(server, "psql", "--quiet", "--set=ON_ERROR_STOP=1", *steps, url or server.url)


def restore_dump_as_new_database(server, path, name):
    """Restores beside the database, and then takes its name."""
    _psql(server, "CREATE DATABASE restored")
    _run(server, "pg_restore", "--dbname", server.url.rpartition("/")[0] + "/restored", path)
    _psql(server, f"DROP DATABASE {name} WITH (FORCE)")
    _psql(server, f"ALTER DATABASE restored RENAME TO {name}")


def snapshot(server):
    """A copy of the running server's files, such as a disk snapshot or a standby would hold."""
    path = _data(server).with_name(f"snapshot-{next(_numbers)}")
    options = ["--checkpoint=fast", "--no-sync", "--no-manifest", "--wal-method=fetch"]
    _run(server, "pg_basebackup", "--dbname", server.url, "--pgdata", path, *options)
    return path


def restore_snapshot(server, path):
    """Neither the timeline nor any table's OID changes."""
    _replace_data(server, path)
    server.start()


def promote_lagging_standby(server, path):
    """The primary crashes, and a standby that has nothing after that snapshot takes over."""
    _replace_data(server, path)
    _start_and_promote(server)


def switch_over(server):
    """The primary shuts down cleanly, and a standby that has all of its log takes over."""
    server.stop()
    _start_and_promote(server)


def _start_and_promote(server):
    (_data(server) / "standby.signal").touch()
    server.start()
    with closing(psycopg2.connect(server.url)) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT pg_promote()")
        assert cursor.fetchone() == (True,)


def _replace_data(server, path):
    server.stop(immediate=True)
    data = _data(server)
    owner = data.stat()
    shutil.rmtree(data)
    path.rename(data)
    for each in (data, *data.rglob("*")):
        os.chown(each, owner.st_uid, owner.st_gid)


def _psql(server, statement):
    _run(server, "psql", "--command", statement, server.url)


def _data(server):
    return server._data


def _run(server, program, *arguments):
    done = subprocess.run([server.bin / program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
