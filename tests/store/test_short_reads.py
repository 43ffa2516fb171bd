import sqlalchemy as sa

PID = sa.select(sa.func.pg_backend_pid())


def test_a_glance_has_time_limits_and_leaves_nothing_on_its_connection(database):
    pid, limit = database.fetch_first(PID.add_columns(sa.func.current_setting("lock_timeout")))

    assert limit == "5s"
    with database.engine.connect() as same:
        read = "SELECT pg_backend_pid(), current_setting('lock_timeout'), txid_current()"
        first, second = (same.execute(sa.text(read)).one() for _ in range(2))
    assert first == second == (pid, "0", first[2])


def test_a_glance_outlives_a_connection_that_died_while_idle(database):
    (pid,) = database.fetch_first(PID)
    with sa.create_engine(database.engine.url, poolclass=sa.NullPool).connect() as other:
        other.execute(sa.select(sa.func.pg_terminate_backend(pid, 30000)))

    assert database.fetch_first(PID)[0] != pid
