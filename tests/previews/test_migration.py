from contextlib import closing

import psycopg2
import pytest

from hitl import migration_preview
from hitl.errors import ConfigError, HitlError
from hitl.previews import migration

SHOP = """
CREATE TYPE mood AS ENUM ('ok');
CREATE TABLE orders (id serial PRIMARY KEY, note varchar(20) DEFAULT 'none', cents int NOT NULL);
INSERT INTO orders (cents) VALUES (1);
CREATE SCHEMA old;
CREATE TABLE old."Items" (sku text, "Price" numeric(8, 2));
"""
ORDERS = {
    "id": "integer NOT NULL DEFAULT nextval(…)",
    "note": "character varying(20) DEFAULT 'none'",
    "cents": "integer NOT NULL",
}
MIGRATIONS = [
    "ALTER TABLE orders ADD COLUMN paid BOOL NOT NULL DEFAULT FALSE, DROP COLUMN note",
    "alter table public.ORDERS alter cents type numeric(12) using cents / 100, "
    "alter cents drop not null, alter cents set default -1",
    'ALTER TABLE orders RENAME cents TO "Total"; ALTER TABLE orders ALTER id DROP DEFAULT',
    "ALTER TABLE orders ADD IF NOT EXISTS id text, DROP IF EXISTS nothing, ADD n bigserial",
    'ALTER TABLE old."Items" ADD CONSTRAINT k PRIMARY KEY (sku), ALTER "Price" SET NOT NULL',
    "BEGIN; SET LOCAL lock_timeout = '1s'; ALTER TABLE orders RENAME TO sales; "
    "CREATE TABLE orders (id int8 GENERATED ALWAYS AS IDENTITY); ALTER TABLE sales DROP id; COMMIT",
    """CREATE TABLE kinds (
        a int[], b timestamptz(3) DEFAULT NOW(), c char, d char(4), e float(10), f float, g mood,
        h decimal(5, 1)[], i time, j varbit(3), k jsonb DEFAULT '{}'::jsonb, l text DEFAULT NULL,
        m int REFERENCES orders ON DELETE SET NULL, n int GENERATED ALWAYS AS (m + 1) STORED,
        o text COLLATE "C" CHECK (o IS NOT NULL), p timestamp without time zone, q INTERVAL,
        PRIMARY KEY (c, d))""",
    "CREATE TABLE IF NOT EXISTS orders (x int); ALTER TABLE IF EXISTS nothing ADD a int",
    "DROP TABLE IF EXISTS nothing, orders; CREATE TABLE orders (a text DEFAULT 'it''s')",
]


@pytest.fixture
def run(database_url):
    with closing(psycopg2.connect(database_url)) as connection:
        connection.autocommit = True
        connection.cursor().execute(SHOP)
        yield connection.cursor().execute


def tables(url):
    every = 'DROP TABLE orders, sales, kinds, old."Items", nothing'
    return migration_preview(url, every).before


def test_it_shows_the_columns_before_and_after_and_changes_nothing(run, database_url):
    preview = migration_preview(database_url, MIGRATIONS[0])

    assert preview.summary == "Adds column orders.paid (BOOL); drops column orders.note."
    assert preview.before == {"orders": ORDERS}
    assert preview.after == {
        "orders": {
            "id": ORDERS["id"],
            "cents": "integer NOT NULL",
            "paid": "boolean NOT NULL DEFAULT false",
        }
    }
    run("INSERT INTO orders (cents) VALUES (2); ANALYZE orders")
    assert migration_preview(database_url, MIGRATIONS[0]) == preview


def test_after_is_what_running_the_statements_gives(run, database_url):
    for sql in MIGRATIONS:
        was, preview = tables(database_url), migration_preview(database_url, sql)
        assert "Not worked out" not in preview.summary and "may fail" not in preview.summary

        run(sql)

        untouched = {name: was[name] for name in was.keys() - preview.before.keys()}
        assert tables(database_url) == untouched | preview.after, sql
        run("DROP SCHEMA public, old CASCADE; CREATE SCHEMA public;" + SHOP)


def test_it_says_what_it_could_not_work_out_and_what_would_fail(run, database_url):
    run('CREATE TABLE heir () INHERITS (old."Items")')
    for sql, words in {
        "DO $$ BEGIN DROP TABLE orders; END $$": "Not worked out: what “DO $$ BEGIN DROP TABLE",
        "CREATE TABLE copy (LIKE orders)": "Not worked out: the columns of copy.",
        "ALTER TABLE orders SET SCHEMA old": "Not worked out: SET SCHEMA old on orders.",
        "DROP TYPE mood CASCADE": "Not worked out: what depends on type mood.",
        'ALTER TABLE old."Items" DROP sku': "Not worked out: the partitions or children of Items.",
        "ALTER TABLE orders ADD id int, DROP x": "orders has a column id; orders has no column x.",
        "ALTER TABLE nothing ADD a int": "It may fail: there is no table nothing.",
        'ALTER TABLE orders ADD a "x\'; DROP TABLE orders; --" 1': "Adds column orders.a",
        "": "There is no statement.",
    }.items():
        assert words in migration_preview(database_url, sql).summary
    assert tables(database_url)["orders"] == ORDERS


def test_it_cannot_write_and_does_not_wait_for_ever(run, database_url, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(HitlError, match="read-only transaction"):
        patch.setattr(migration, "_PREAMBLE", "DELETE FROM orders")
        migration_preview(database_url, "")

    monkeypatch.setattr(migration, "_PREAMBLE", migration._PREAMBLE.replace("3000", "100"))
    run("BEGIN; LOCK orders")
    with pytest.raises(HitlError, match="statement timeout"):
        migration_preview(database_url, "DROP TABLE orders")


def test_a_url_that_is_not_postgresqls_is_refused_without_being_quoted():
    with pytest.raises(ConfigError, match="takes a URL like") as refused:
        migration_preview("mysql://ana:hunter2@localhost/shop", "DROP TABLE t")
    assert "hunter2" not in str(refused.value)
