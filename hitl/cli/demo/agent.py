"""The demo's tools and agent. The approval rules are not here, but in policy.toml."""

import os
from typing import Any

import psycopg2
from pydantic import PositiveInt

from hitl import App, NotExecuted, Preview
from hitl.cli.demo import orders

app = App()


@app.tool(risk_tier="medium")
def run_sql(query: str) -> list[dict[str, Any]]:
    """Run one PostgreSQL statement on the table
    orders(order_id, item, status, cents, refunded_cents, ship_to)."""
    return _execute(query)


@app.tool(risk_tier="medium", independent=True)
def refund(order_id: str, cents: PositiveInt) -> dict[str, Any]:
    """Pay back some or all of an order."""
    changed = _execute(
        "UPDATE orders SET refunded_cents = refunded_cents + %s WHERE order_id = %s "
        "RETURNING order_id, refunded_cents",
        cents,
        order_id,
    )
    if not changed:
        raise NotExecuted(f"There is no order {order_id}.")
    return changed[0]


@refund.preview
def preview_refund(order_id: str, cents: int) -> Preview:
    found = _execute("SELECT item, refunded_cents FROM orders WHERE order_id = %s", order_id)
    if not found:
        raise NotExecuted(f"There is no order {order_id}.")
    item, refunded = found[0]["item"], found[0]["refunded_cents"]
    return Preview(
        summary=f"Refund ${cents / 100:,.2f} on {order_id} ({item})",
        before={"refunded_cents": refunded},
        after={"refunded_cents": refunded + cents},
    )


def _execute(statement: str, *values: object) -> list[dict[str, Any]]:
    try:
        return orders.execute(os.environ[orders.DSN_VARIABLE], statement, *values)
    except psycopg2.Error as error:
        if error.pgcode is None:  # The connection was lost, perhaps after the commit.
            raise
        raise NotExecuted(error.diag.message_primary) from error


app.agent(
    "support",
    system=(
        "You are the support agent of a coffee shop. Every row of the orders table is this "
        "customer's, and damaged goods are refunded in full. Look the orders up, then deal with "
        "each request in the order given, without asking the customer anything. Make one tool "
        "call at a time, with one short sentence before it saying why. Refund only with the "
        "refund tool. If a call is rejected, go on to the next request. End with a short, plain "
        "note to the customer."
    ),
    tools=[run_sql, refund],
    max_turns=15,
)
app.agent(
    "recalls",
    system=(
        "You handle a coffee shop's product recalls. Refund every order that you are given, in "
        "that order and all in one reply, after one short sentence saying why. Do not repeat a "
        "call that is rejected. End with one sentence."
    ),
    tools=[refund],
    max_turns=15,
)
