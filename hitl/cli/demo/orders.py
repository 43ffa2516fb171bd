"""The demo shop's own database, which the agent's tools change."""

import secrets
from contextlib import closing
from typing import Any

import psycopg2
from psycopg2.extensions import make_dsn
from psycopg2.extras import RealDictCursor

DSN_VARIABLE = "SHOP_DATABASE"
RECALLED = {
    "B-200": 8000,
    "B-201": 6500,
    "B-202": 8000,
    "B-203": 45000,
    "B-204": 7200,
    "B-205": 6500,
    "B-206": 8000,
    "B-207": 7200,
}
"""The cents of each order of a recalled grinder. One of them is much larger than the rest."""

_TABLE = """
CREATE TABLE orders (
    order_id text PRIMARY KEY,
    item text NOT NULL,
    status text NOT NULL,
    cents integer NOT NULL,
    refunded_cents integer NOT NULL DEFAULT 0 CHECK (refunded_cents BETWEEN 0 AND cents),
    ship_to text NOT NULL
);
INSERT INTO orders VALUES
    ('A-100', 'Kettle', 'delivered', 8000, 0, '4 Mill Lane'),
    ('A-101', 'Filter papers', 'delivered', 600, 0, '4 Mill Lane'),
    ('A-102', 'Espresso machine', 'delivered', 120000, 0, '4 Mill Lane'),
    ('A-103', 'Coffee beans', 'not shipped', 1800, 0, '4 Mill Lane');
GRANT SELECT, UPDATE ON orders TO support_agent;
"""


def create(server_url: str) -> str:
    """Creates the shop's database, and returns a DSN that may only read and update orders."""
    password = secrets.token_hex(16)
    execute(server_url, "CREATE ROLE support_agent LOGIN PASSWORD %s", password)
    execute(server_url, "CREATE DATABASE shop")
    execute(make_dsn(server_url, dbname="shop"), _TABLE)
    return make_dsn(server_url, dbname="shop", user="support_agent", password=password)


def add_recalled(server_url: str) -> None:
    """Adds the orders of a recalled product. They are left out of the demo's first part."""
    execute(
        make_dsn(server_url, dbname="shop"),
        "INSERT INTO orders SELECT order_id, 'Grinder', 'delivered', cents, 0, '' "
        "FROM unnest(%s, %s) AS recalled (order_id, cents)",
        list(RECALLED),
        list(RECALLED.values()),
    )


def list_all(dsn: str) -> list[dict[str, Any]]:
    columns = "order_id, item, cents, refunded_cents, ship_to"
    return execute(dsn, f"SELECT {columns} FROM orders ORDER BY order_id")


def execute(dsn: str, statement: str, *values: object) -> list[dict[str, Any]]:
    """Runs a statement, and returns its rows or else the number of rows that it changed."""
    with closing(psycopg2.connect(dsn, cursor_factory=RealDictCursor)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute(statement, values or None)
        if cursor.description is None:
            return [{"rows_changed": cursor.rowcount}]
        return [dict(row) for row in cursor]
