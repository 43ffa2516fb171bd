import sqlite3
from contextlib import closing, suppress

import psycopg2
import pytest
import sqlalchemy as sa

from hitl.policy.expressions import EvaluationContext, EvaluationError, check_expression, sql_writes
from hitl.previews import render_preview
from hitl.previews.sql.safe_functions import (
    KEYWORDS,
    POSTGRES_STABLE,
    POSTGRES_VOLATILE,
    SAFE_BY_DIALECT,
)
from tests.policy.support import refund
from tests.previews.generated_sql import SCHEMA, damaged, statements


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
        "--delete later\r\nSELECT commit, t.update, .5, 1e-3 AS backup FROM t --the newest",
        "SELECT j #>> '{a}', tags[1], ARRAY['a']\nFROM t\n-----\nWHERE a ~ '[a-z]' /*+ hint */",
    ],
)
def test_one_plain_query_is_a_read(query):
    assert not sql_writes(query)
    assert render_preview({"sql": query}).summary.startswith("Reads")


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
        "SELECT 1; SELECT 2",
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
        "SELECT * FROM t WITH (UPDLOCK)",
        "SELECT @a := 1",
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
    assert sql_writes(statement, "tsql" if "UPDLOCK" in statement else "postgres")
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
    assert sql_writes(text, "postgres")


def assert_is_a_write(text):
    assert sql_writes(text)
    assert not all(
        each.summary.startswith("Reads") for each in render_preview({"sql": text}).statements
    )


@pytest.mark.parametrize(
    "text",
    [
        # SQL Server
        "SELECT 1\nDELETE FROM orders",
        "select 1 delete from orders",
        "SELECT 1/**/DELETE FROM orders",
        "SELECT 'a'DELETE FROM orders",
        "SELECT 1DELETE FROM orders",
        "SELECT 1.DELETE FROM orders",
        "SELECT $1.DELETE FROM orders",
        "SELECT @from DELETE FROM orders",
        "WITH a AS (SELECT 1) SELECT 1 DELETE FROM orders",
        "SELECT * FROM t EXEC('DROP TABLE t')",
        "SELECT * FROM t SHUTDOWN",
        "SELECT 1 COMMIT",
        "SELECT\nGO\npurge_orders",
        "SELECT a[b[1]], '] DELETE FROM orders --'",
        "SELECT NEXT VALUE FOR s",
        # MySQL
        "SELECT * FROM t /*! INTO OUTFILE '/tmp/x' */",
        "SELECT 1 /*M!100100 , purge_orders() */",
        "SELECT 1--1; DELETE FROM orders",
        "SELECT 1--1 INTO OUTFILE 'x'",
        "SELECT 1--purge_orders()",
        "SELECT 1 + --purge_orders\n(1)",
        "SELECT purge_orders #>\n(1)",
        "SELECT a #> '\n; DELETE FROM orders; -- '",
        "SELECT a #> /*\n; DELETE FROM orders; -- */ b",
        "WITH a AS (SELECT 1 #> (1\n) #> 1) SELECT 1 AS\nDELETE FROM orders",
        'SELECT "a\\", "; DELETE FROM orders; -- "',
        "SELECT 1 AS $$; DELETE FROM orders; -- $$",
        # Oracle
        "SELECT q'[ ' ]', purge_orders() FROM dual -- '",
        "SELECT order_ids.NEXTVAL FROM dual",
        'SELECT "ORDER_IDS"."NEXTVAL" FROM dual',
    ],
)
def test_what_another_database_would_take_as_a_write_is_one(text):
    assert_is_a_write(text)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT a['] FROM t; DELETE FROM t; --']",
        "SELECT 1 -- x\r'\n; DELETE FROM t; --'",
        "SELECT 1 AS `'`; DELETE FROM t; --'",
        "SELECT :lower('); DELETE FROM t; --')",
        "SELECT :a::char(/*); DELETE FROM t; --*/1)",
    ],
)
def test_a_write_cannot_hide_where_sqlite_reads_differently(text):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(f"CREATE TABLE t AS SELECT 1 AS a; {text}")
        assert database.execute("SELECT count(*) FROM t").fetchone() == (0,)
    assert_is_a_write(text)
    assert sql_writes(text, "sqlite")


@pytest.mark.parametrize(
    ("dialect", "query"),
    [
        ("postgres", "SELECT * FROM t WHERE id <> ALL(ARRAY[1, 2]) AND a = SOME(b)"),
        ("postgres", "SELECT ROW(1, 2), age(at), jsonb_agg(t), to_tsvector('english', a) FROM t"),
        ("postgres", "SELECT count(*) FILTER (WHERE a), rank() OVER (ORDER BY a) FROM t"),
        ("postgres", "WITH RECURSIVE r(n) AS (VALUES (1)) SELECT n::numeric(9, 2) FROM r"),
        ("postgres", "SELECT * FROM unnest(ARRAY[1]) WITH ORDINALITY u(a, n)"),
        ("postgres", "SELECT pg_size_pretty(pg_table_size(oid)) FROM pg_catalog.pg_class"),
        ("mysql", "SELECT `id`, DATE_FORMAT(at, '%Y'), CURDATE() FROM `orders` LIMIT 5, 10"),
        ("mysql", "SELECT GROUP_CONCAT(a ORDER BY b SEPARATOR ',') FROM t USE INDEX (i)"),
        ("mysql", "SELECT IF(a, 1, 0), JSON_OBJECTAGG(a, b) FROM t WHERE MATCH(a) AGAINST ('x')"),
        ("sqlite", "SELECT strftime('%Y', at), julianday('now'), total(a) FROM [t], json_each(b)"),
        ("sqlite", "SELECT name FROM pragma_table_info('t') WHERE name GLOB ? OR a = x'1F'"),
        ("tsql", "SELECT TOP (5) [Name], ISNULL(a, 0), GETDATE() FROM dbo.[t] WITH (NOLOCK)"),
        ("tsql", ";WITH c AS (SELECT CONVERT(varchar(10), at, 120) d FROM t) SELECT * FROM c"),
        ("tsql", "SELECT DATEADD(day, -1, at) FROM t CROSS APPLY STRING_SPLIT(a, N',')"),
        ("tsql", "SELECT * FROM #recent WHERE @all = 1 OR id = @id"),
        ("oracle", "SELECT NVL(a, 0), ADD_MONTHS(SYSDATE, 1) FROM t FETCH FIRST 5 ROWS ONLY"),
    ],
)
def test_an_ordinary_query_is_a_read_with_its_dialect_or_with_none(dialect, query, caplog):
    assert (sql_writes(query, dialect), sql_writes(query)) == (False, False)
    assert render_preview({"sql": query}).statements[-1].summary.startswith("Reads")
    assert not caplog.records


@pytest.mark.parametrize(
    ("dialect", "query"),
    [
        ("postgresql", r"SELECT $$it's$$, E'it\'s' FROM t WHERE a LIKE 'x\_' ESCAPE '\'"),
        ("postgres", "SELECT pg_catalog.lower(a) commit FROM t --for update"),
        ("MySQL", "SELECT 'it\\'s', 1--1 FROM `order-lines` WHERE a = %s # or delete"),
        ("mariadb", "SELECT @a = 1"),
        ("sqlite", r"SELECT [it's] FROM t WHERE a LIKE :a ESCAPE '\'"),
        ("mssql", r"SELECT [Update], [a]]; b], 'C:\' FROM t --it's"),
        ("oracle", "SELECT sid FROM v$session"),
    ],
)
def test_a_dialect_allows_what_only_other_databases_would_read_differently(dialect, query):
    assert (sql_writes(query, dialect), sql_writes(query)) == (False, True)


@pytest.mark.parametrize(
    "text",
    [
        *("SELECT pg_sleep(1)", "SELECT lo_unlink(1)", "SELECT dblink('a', 'b')"),
        *("SELECT query_to_xml('a', true, true, '')", "SELECT pg_advisory_lock(1)"),
        *("SELECT txid_current()", "SELECT GET_LOCK('a', 1)", "SELECT SLEEP(1)"),
        *("SELECT LAST_INSERT_ID(1)", "SELECT load_extension('a')", "SELECT s.nextval"),
        *("SELECT * FROM OPENROWSET('a', 'b', 'c')", "SELECT * FROM OPENQUERY(a, 'b')"),
        *("SELECT NEXT VALUE FOR s", "SELECT a INTO @a FROM t", "SELECT @a := 1"),
        *("SELECT * FROM t FOR SHARE", "SELECT * FROM t LOCK IN SHARE MODE"),
        *("SELECT 1\nDELETE FROM orders", "SELECT abs(purge(1))"),
        *("SELECT `purge`(1)", "SELECT [purge](1)", "SELECT `lower`(1)", "SELECT a.lower(1)"),
        *("SELECT search(1)", "SELECT * FROM cache(a)", "SELECT * FROM t CROSS APPLY f(a)"),
        *("SELECT DISTINCT ON (a) purge(a) FROM t", "SELECT TOP (1) purge(a) FROM t"),
        *("SELECT (1).pg_sleep", "SELECT x.pg_sleep FROM abs(1) x", "SELECT \u017fum(1)"),
        *("WITH a AS (SELECT 1) DELETE t", "WITH a AS (SELECT 1) INSERT t VALUES (1)"),
    ],
)
def test_an_effect_or_an_unknown_function_is_a_write_in_every_dialect(text):
    assert [each for each in SAFE_BY_DIALECT if not sql_writes(text, each)] == []
    assert_is_a_write(text)


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("postgres", 'SELECT (1)."pg_sleep"'),
        ("postgres", r'SELECT (1).U&"pg_sl\0065ep"'),
        # With standard_conforming_strings off, and with NO_BACKSLASH_ESCAPES.
        ("postgres", r"SELECT 'a\', '; DELETE FROM t; --'"),
        ("mysql", r"SELECT 'a\'; DELETE FROM t; -- '"),
        ("mysql", r"SELECT 'a\', purge() -- '"),
        ("mysql", "SELECT 1--purge()"),
        ("mysql", "SELECT 1 /*! INTO OUTFILE 'x' */"),
        ("mysql", "SELECT a, #x FROM t\n purge(a)"),
        ("mysql", "SELECT billing. #x\n lower(1)"),
        ("sqlite", "SELECT * FROM 'pragma_optimize'"),
        ("tsql", "SELECT @a = 1"),
        ("tsql", "SELECT TOP 1 @a /**/ += a FROM t"),
        ("tsql", "SELECT * FROM t WITH (TABLOCK)"),
        ("tsql", "SELECT * FROM t WITH (INDEX(i), SERIALIZABLE)"),
        ("tsql", "SELECT * FROM t SHUTDOWN"),
        ("tsql", "SELECT * FROM t RAISERROR(a)"),
        ("tsql", "SELECT\nGO\npurge_orders"),
        ("oracle", "SELECT my#lower(1) FROM dual"),
        ("oracle", "SELECT q'[ ' ]', purge() FROM dual -- '"),
    ],
)
def test_a_databases_own_way_to_write_is_one_with_its_dialect_or_with_none(dialect, text):
    assert sql_writes(text, dialect)
    assert_is_a_write(text)


def test_a_dialect_admits_only_its_own_functions():
    assert [each for each in SAFE_BY_DIALECT if not sql_writes("SELECT getdate()", each)] == [
        "tsql"
    ]


def test_a_rule_may_take_the_dialect_from_the_call_and_cannot_judge_an_unknown_one():
    def holds(dialect):
        rule = check_expression("sql_writes(params.q, params.dialect)")
        return EvaluationContext(refund(q="SELECT [Update] FROM t", dialect=dialect)).holds(rule)

    assert (holds("tsql"), holds("postgres")) == (False, True)
    with pytest.raises(EvaluationError):
        holds("db2")


@pytest.fixture
def postgres(database_url):
    with closing(psycopg2.connect(database_url.replace("+psycopg2", ""))) as connection:
        connection.autocommit = True
        yield connection.cursor()


def test_the_harmless_functions_agree_with_postgresqls_catalog(postgres):
    postgres.execute(
        "SELECT proname, provolatile = 'v', pronargs >= 1 AND pronargs - pronargdefaults <= 1"
        " AND proargtypes[0] <> 'internal'::regtype"
        " FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace"
    )
    functions = postgres.fetchall()
    newer_and_random = {"array_sample", "array_shuffle", "random_normal", "uuidv4", "uuidv7"}
    volatile = {name for name, is_volatile, _ in functions if is_volatile}
    assert {name for name, _, _ in functions} - volatile >= POSTGRES_STABLE
    for name, is_volatile, takes_one in functions:
        if is_volatile and name not in POSTGRES_VOLATILE | newer_and_random:
            assert sql_writes(f"SELECT {name}(1)"), name
            assert not takes_one or sql_writes(f"SELECT (1).{name}"), name


def only_reads(postgres, sql):
    """Whether it ran. The test fails if it tries to write."""
    postgres.execute("BEGIN READ ONLY")
    try:
        postgres.execute(sql)
    except psycopg2.errors.ReadOnlySqlTransaction:
        pytest.fail(f"It writes: {sql!r}")
    except psycopg2.Error:
        return False
    finally:
        postgres.execute("ROLLBACK")
    return True


def create_writer(postgres, name):
    postgres.execute(
        f'CREATE FUNCTION "{name}"(int) RETURNS int LANGUAGE sql AS'
        " 'INSERT INTO t VALUES (1) RETURNING 1'"
    )


def test_a_users_function_cannot_pass_for_a_keyword(postgres):
    postgres.execute(f"{SCHEMA} INSERT INTO t VALUES (1, 1)")
    for name in KEYWORDS - SAFE_BY_DIALECT["postgres"]:
        create_writer(postgres, name)
        for form in (
            "{}(a) FROM t",
            "1, {}(a) b FROM t",
            "* FROM t, {}(a)",
            "1 FROM t WHERE {}(a) = 1",
        ):
            if not sql_writes(sql := f"SELECT {form.format(name)}", "postgres"):
                only_reads(postgres, sql)


def generated_reads(dialect):
    texts = [*statements(700), *damaged(500)]
    return [each for each in texts if not (sql_writes(each, dialect) and sql_writes(each))]


def test_generated_reads_run_in_a_read_only_transaction(postgres):
    postgres.execute(f"{SCHEMA} INSERT INTO t VALUES (1, 1); CREATE SEQUENCE q")
    create_writer(postgres, "purge")
    assert sum(only_reads(postgres, each) for each in generated_reads("postgres")) > 80


def test_generated_reads_ask_sqlites_authorizer_for_nothing_else():
    asked, ran = set(), 0

    def authorize(action, _, function, *__):
        asked.add(function if action == sqlite3.SQLITE_FUNCTION else action)
        return sqlite3.SQLITE_OK

    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA)
        database.create_function("purge", 1, abs)
        database.set_authorizer(authorize)
        for sql in generated_reads("sqlite"):
            with suppress(sqlite3.OperationalError):
                database.executescript(sql)
                ran += 1
    assert asked == {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, "abs", "coalesce", "length"}
    assert ran > 80
