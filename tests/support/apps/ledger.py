"""The app that real processes serve. Its ledger, a plain file, is the witness of what ran."""

import json
import os
import time
from pathlib import Path

from hitl import App, ToolContext

app = App()


def write_to_ledger(ctx, tool, **params):
    entry = {"tool": tool, "params": params, "workflow_id": ctx.workflow_id, "at": time.time()}
    entry |= {"call_id": ctx.call_id, "key": ctx.idempotency_key, "pid": os.getpid()}
    with Path("ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


@app.tool(risk_tier="low", idempotent=True)
def lookup(ctx: ToolContext, account: str) -> dict:
    """Fetch an account."""
    write_to_ledger(ctx, "lookup", account=account)
    return {"account": account, "balance": 100_000}


@app.tool(risk_tier="medium")
def pay(ctx: ToolContext, account: str, cents: int) -> dict:
    """Pay into an account."""
    write_to_ledger(ctx, "pay", account=account, cents=cents)
    return {"paid": cents}


app.agent("teller", system="You work in a bank.", tools=[lookup, pay])
