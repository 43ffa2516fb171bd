import pytest
import sqlalchemy as sa

from hitl.policy.sql import sql_writes


@pytest.mark.parametrize(
    "query",
    [
        "select 1;",
        "-- delete later\nSELECT * FROM orders WHERE note = 'a; DROP TABLE t'; -- done",
        "SELECT count(*), sum(cents), lower(name), now(), date_trunc('day', at) FROM t GROUP BY 3",
        "WITH big AS (SELECT * FROM t WHERE n > %(n)s) SELECT data->>'k' FROM big LIMIT 5",
        "(SELECT 1) UNION (SELECT 2)",
        'SELECT "update", coalesce(a, 0)::int FROM t JOIN u USING (id)',
        r"SELECT größe /* it's; */ FROM t WHERE a ~ '\d+ /* $$' AND b = 'it''s' AND c IN ($1,$2)",
        "SELECT 1.5 * (t.n) FROM s.t WHERE at > now() - INTERVAL '1 day' AND j #>> '{a,b}' = E'x'",
    ],
)
def test_one_plain_query_is_a_read(query):
    assert not sql_writes(query)


@pytest.mark.parametrize(
    "statement",
    [
        "",
        ";",
        "not sql at all",
        "SELECT 'unclosed",
        "UPDATE t SET a = 1",
        "INSERT INTO t SELECT 1",
        "TRUNCATE t",
        "CREATE TABLE u AS SELECT 1",
        "COPY t TO PROGRAM 'x'",
        "SELECT 1; DELETE FROM t",
        "SELECT 1 -- x\r; DELETE FROM t",
        "SELECT 'a\\'; DELETE FROM t; --'",
        "SELECT 1 /* /* */ ' */; DELETE FROM t; -- '",
        "SELECT 1 {# ; DELETE FROM t; #}",
        "COMMIT; DELETE FROM t",
        "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d",
        "WITH d AS (UPDATE t SET a = 1 RETURNING *) SELECT 1",
        "WITH d AS (SELECT 1) INSERT INTO t SELECT * FROM d",
        "EXPLAIN ANALYZE DELETE FROM t",
        "DO $$ BEGIN DELETE FROM t; END $$",
        "SELECT * INTO u FROM t",
        "SELECT * FROM t FOR UPDATE",
        "SELECT setval('s', 1)",
        "SELECT nextval('s')",
        "SELECT set_config('role', 'x', false)",
        "SELECT pg_terminate_backend(1)",
        "SELECT * FROM purge_orders()",
        "SELECT billing.lower(1)",
        "SELECT * FROM billing.lower(1)",
        "SELECT * FROM t, LATERAL billing.lower(1)",
        'SELECT "Lower"(1)',
        "SELECT 1\0",
        pytest.param("SELECT " + "(" * 3000 + "1" + ")" * 3000, id="deep"),
        pytest.param("SELECT 1" + " " * 100_000, id="long"),
    ],
)
def test_anything_else_is_a_write_and_is_not_logged(statement, caplog):
    assert sql_writes(statement)
    assert not caplog.records


@pytest.mark.parametrize(
    "text",
    [
        "SELECT 1 AS \u00a0$$; DELETE FROM t; --$$",
        "SELECT 1 /*/* */ , ' */; DELETE FROM t; --'",
        "SELECT 1 /* /* */* */; DELETE FROM t; -- */",
        "WITH a AS (SELECT 1 /*/* */ , ' */), d AS (DELETE FROM t --'\n) SELECT 1",
        "SELECT 1, E'a'\n'\\''::text; DELETE FROM t; --'",
    ],
)
def test_a_write_cannot_hide_where_the_parser_and_postgresql_read_differently(text, database):
    with database.transaction() as tx:
        tx.execute(sa.text("CREATE TEMPORARY TABLE t ON COMMIT DROP AS SELECT 1"))
        tx.execute(sa.text(text))
        assert tx.value(sa.text("SELECT count(*) FROM t")) == 0
    assert sql_writes(text)
