import logging
import subprocess
import sys

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from hitl import limits
from hitl.policy.expressions import sql_writes
from hitl.previews import RenderedPreview, render_preview
from hitl.previews.render import find_statements
from hitl.previews.sql.formatter import format_statement
from hitl.previews.sql.tokenizer import ParseBudget, split_statements
from hitl.text import MASK
from tests.previews.generated_sql import damaged, statements


def only(sql):
    (statement,) = render_preview({"sql": sql}).statements
    return statement


def printed(text):
    return "".join(text.split())


@pytest.mark.parametrize(
    ("sql", "summary"),
    [
        (
            "ALTER TABLE t ADD c numeric(9,2) NOT NULL, ALTER d TYPE text, ALTER e DROP NOT NULL",
            "Adds column t.c (numeric(9,2)); changes the type of column t.d to text; "
            "makes column t.e nullable.",
        ),
        ("alter table t rename a to b", "Renames column t.a to b."),
        ("CREATE TABLE s.t (a int, b text, UNIQUE (a))", "Creates table s.t (a, b)."),
        ("CREATE UNIQUE INDEX CONCURRENTLY i ON t (a)", "Creates a unique index on t."),
        ("UPDATE t SET a = 1, b = 2 WHERE id = 7", "Updates a, b in rows of t where id = 7."),
        ("DELETE FROM t WHERE id = $1 RETURNING *", "Deletes rows of t where id = $1."),
        ("WITH a AS (SELECT 1) DELETE FROM t WHERE b", "Deletes rows of t where b."),
        (
            "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1",
            "Inserts 1 row into t, or updates those already there.",
        ),
        ("SELECT `a` FROM `t`", "Reads t."),
        ("INSERT INTO t VALUES (1), (2)", "Inserts 2 rows into t."),
        ("SELECT 'DROP TABLE t; ' FROM a JOIN b USING (id) FOR UPDATE", "Locks rows of a, b."),
        ("SELECT 'DROP TABLE t; ' FROM a JOIN b USING (id)", "Reads a, b."),
        ("SELECT pg_terminate_backend(7)", "Calls pg_terminate_backend."),
        ("SELECT lower(a), purge(a) FROM t", "Queries t; calls purge."),
        ("SELECT (pid).pg_terminate_backend FROM t", "Queries t, and may do more than read."),
        ('SELECT age(at) FROM s."order-lines" WHERE a = ALL(b)', "Reads s.order-lines."),
        ("SELECT TOP 5 [Name] FROM dbo.[Order Details]", "Reads dbo.Order Details."),
        (
            "MERGE INTO t USING s ON t.id = s.id WHEN NOT MATCHED THEN INSERT VALUES (s.id)",
            "Merges rows into t.",
        ),
        (
            "MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET a = 1 "
            "WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)",
            "Merges rows into t.",
        ),
        (f"DELETE FROM t WHERE card = '{MASK}'", f"Deletes rows of t where card = '{MASK}'."),
    ],
)
def test_a_statement_is_summarised(sql, summary):
    assert (only(sql).summary, only(sql).warnings) == (summary, ())
    assert render_preview({"sql": sql}).summary == summary


@pytest.mark.parametrize(
    ("sql", "warning"),
    [
        ("DROP TABLE IF EXISTS t CASCADE", "table t with its data, and all that depends on it"),
        ("ALTER TABLE t ADD a int, DROP b", "DROP removes column t.b with its data"),
        ("DROP/**/SCHEMA s", "DROP removes schema s"),
        ("TRUNCATE ONLY a, b", "TRUNCATE removes every row of a, b"),
        ("UPDATE t SET a = (SELECT 1 FROM u WHERE b)", "UPDATE with no WHERE changes every row"),
        ("DELETE FROM t -- WHERE id = 1", "DELETE with no WHERE removes every row of t"),
        ("UPDATE t SET a = $x$ WHERE id = 1 $x$", "UPDATE with no WHERE"),
        ("UPDATE t SET a = E'\\' WHERE b = '", "UPDATE with no WHERE"),
        ("DELETE FROM t\u00a0WHERE", "DELETE with no WHERE"),
        ("DELETE FROM t WHERE id = 1 OR (1 = 1)", "a WHERE that is always true"),
        ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d WHERE a", "DELETE with no WHERE"),
        ("WITH d AS (SELECT 1 WHERE true) UPDATE t SET a = 1", "UPDATE with no WHERE"),
        ("CREATE TABLE c AS WITH d AS (DELETE FROM t RETURNING *) TABLE d", "DELETE with no WHERE"),
        ("DELETE a FROM a JOIN b ON a.id = b.id", "removes every row of a that the join gives"),
        ("EXPLAIN ANALYZE DELETE FROM t", "DELETE with no WHERE"),
        ("ALTER TABLE t DISABLE TRIGGER ALL", "Not summarised: DISABLE TRIGGER ALL on t"),
    ],
)
def test_what_destroys_is_warned_of(sql, warning):
    assert warning in only(sql).warnings[0]


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("DO $$ BEGIN  DROP TABLE t; END $$", "parsed, so read it as written. It mentions DROP."),
        ("SELECT  FROM WHERE", "could not be parsed"),
        ("SELECT  'open; DROP TABLE t", "could not be parsed"),
        ("SELECT  (1", "could not be parsed"),
        ("SELECT  1 /*! , sleep(9) */", "databases read differently"),
        ("SELECT  1 /* /* */ , 2 -- */", "databases read differently"),
        ("SELECT  'a\\', ' -- '", "databases read differently"),
        ("UPDATE  t SET a = 1 # 2 WHERE id = 1", "databases read differently"),
        ("SELECT  1--1; DROP TABLE t", "databases read differently"),
        ("SELECT  1\nDELETE FROM orders", "read it as written. It mentions DELETE."),
        ("INSERT  INTO t SELECT 1 DELETE FROM orders", "It mentions DELETE."),
        ("CREATE  INDEX i ON t (a) TRUNCATE TABLE orders", "It mentions TRUNCATE."),
        ("SELECT  " + "1, " * 3000 + "1", "too long to be summarised"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_summarised_is_shown_as_written_and_says_so(sql, why):
    assert (only(sql).text, only(sql).summary) == (sql, "Not summarised.")
    assert why in only(sql).warnings[-1]


def test_each_action_of_a_merge_stays_with_its_condition():
    sql = "MERGE INTO t USING s ON a WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN DO NOTHING"
    (raw,) = split_statements(sql, ParseBudget())
    assert format_statement(raw.all_tokens).splitlines()[1:] == [
        "WHEN MATCHED THEN DELETE",
        "WHEN NOT MATCHED THEN DO NOTHING",
    ]


def test_each_statement_is_laid_out_with_its_comments_and_spelling():
    depiction = render_preview(
        {
            "query": "alter table t add a INT4, drop b; -- why\n"
            "update t set a=1, b='x  y' where a>=:n and b between 1 and 2;\n\n-- done"
        }
    )
    assert [each.text for each in depiction.statements] == [
        "alter table t\n  add a INT4,\n  drop b;",
        "-- why\nupdate t\nset a=1,\n  b='x  y'\nwhere a>=:n\n  and b between 1 and 2;\n-- done",
    ]
    assert depiction.summary.startswith("2 SQL statements. Adds column t.a (INT4); drops column")


def test_postgresql_gives_the_same_answer_to_the_formatted_text(database):
    for sql in (
        "select 'a'\n'b', E'\\'  from', $q$ a   from $q$, 1 -- one\n+ 1 as \"x  from\" where 2>=1",
        "select U&'\\0041', x'1F', 1e3, -/* c */-1, '{\"a\":1}'::json#>>'{a}' -- c\r\n, 2",
    ):
        (raw,) = split_statements(sql, ParseBudget())
        formatted = format_statement(raw.all_tokens)
        assert formatted != sql
        with database.transaction() as tx:
            answers = [tx.execute(sa.text(each.replace(":", "\\:"))) for each in (sql, formatted)]
            first, second = (each.mappings().all() for each in answers)
        assert first == second


PIECES = [
    *("select", "from", "where", "update", "set", "delete", "alter table", "create table", "drop"),
    *("add", "rename", "primary key", "default", "to", "t", "1", "and", "with", "as", "truncate"),
    *" \n\r\t;,.()[]'\"`\\=#\0é",
    *("--", "/*", "*/", "$$", "E'", " ", " ", " ", " "),
]


@settings(max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from(PIECES)).map("".join) | st.lists(st.sampled_from(PIECES)).map(" ".join)
)
def test_only_white_space_ever_changes(sql):
    shown = "".join(each.text for each in find_statements({"sql": sql}))
    assert printed(shown) == printed(sql)


def test_the_summariser_does_not_raise_and_says_reads_only_where_the_rule_does():
    said = set()
    for sql in [*statements(300), *damaged(600)]:
        found = list(
            find_statements({"sql": sql})
        )  # Not `render_preview`, which would hide a failure.
        if len(found) == 1:
            assert found[0].summary.startswith("Reads") != sql_writes(sql), sql
            said.add(found[0].summary.split()[0])
    assert said >= {"Reads", "Merges", "Inserts", "Updates", "Deletes", "Creates", "Locks", "Not"}


@pytest.mark.parametrize(
    ("opening", "filler"),
    [
        ("select ", "("),
        ("", ";"),
        ("select '", "\\"),
        ("select ", "$a$ $b"),
        ("", "drop table a;"),
        ("select * from a" + " join a" * 60 + ";", " "),
        ("select " + "array[" * 22 + "1" + "]" * 22 + ";", "/*"),
    ],
    ids=lambda value: value[:20],
)
def test_the_largest_and_most_hostile_text_is_all_there_with_a_warning(opening, filler):
    sql = opening + filler * (limits.PARAMS_BYTES // len(filler)) + " TRUNCATE t"
    depiction = render_preview({"sql": sql})
    assert printed("".join(each.text for each in depiction.statements)) == printed(sql)
    assert "TRUNCATE" in depiction.warnings[-1]


@pytest.mark.parametrize(
    "text",
    [
        "Drop me a line",
        "Update your card",
        "Select one from the list",
        "select the best laptop from our shop",
        "Delete from calendar",
        "Drop table tennis from the schedule",
        "Create a table of contents (short)",
        "Truncate the text, please",
        "With thanks, as ever (Ana)",
        "Update: we set the date",
    ],
)
def test_prose_is_not_taken_for_sql(text):
    assert render_preview({"note": text}) == RenderedPreview()
    if text != "Delete from calendar":
        assert render_preview({"query": text}) == RenderedPreview()


@pytest.mark.parametrize(
    "params",
    [
        {"text": "drop table users"},
        {"command": "Drop Table users;"},
        {"query": "Drop table users"},
        {"anything": "/* tidy */ BEGIN; DROP TABLE users; COMMIT"},
        {"statements": ["SELECT 1", "DROP TABLE users"]},
        {"upSql": "VACUUM; DROP TABLE users", "sql_dialect": "postgres", "sql": MASK},
    ],
)
def test_sql_is_known_by_name_or_content_with_or_without_a_hook(params):
    hooked = render_preview(params, {"summary": "Tidies up", "before": None, "after": None})
    assert hooked.summary == "Tidies up"
    assert hooked.warnings == render_preview(params).warnings
    assert hooked.warnings[-1] == "DROP removes table users with its data."


def test_the_limit_on_backtracking_still_hooks_into_sqlglot(monkeypatch):
    """The limit overrides a private method, which a new release of sqlglot could rename."""
    sql = "INSERT INTO t VALUES (1)"
    assert only(sql).summary == "Inserts 1 row into t."
    monkeypatch.setattr("hitl.previews.sql.parser._MAX_MOVES_PER_TOKEN", 0)
    assert "could not be parsed" in only(sql).warnings[-1]


def test_no_statement_reaches_the_log(caplog):
    caplog.set_level(logging.DEBUG)
    render_preview(
        {"sql": "VACUUM private; WITH a AS (SELECT 1) ALTER private; SELECT a->'$[private'"}
    )
    assert "private" not in caplog.text


def test_sqlglot_is_not_loaded_until_a_query_needs_it():
    code = (
        "import sys, hitl.previews as p; p.render_preview({'a': 'b'}); "
        "assert 'sqlglot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
