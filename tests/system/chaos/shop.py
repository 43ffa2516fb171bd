"""The app under chaos. Its provider is a plain file, which knows nothing of hitl's database."""

import json
import os
import random
import time
from pathlib import Path

from hitl import App, NotExecuted, Preview, ToolContext

TIMEOUT = 5
LEDGER = "ledger.jsonl"

app = App()


def note(step, ctx, **facts):
    entry = {"step": step, "call_id": ctx.call_id, "key": ctx.idempotency_key, **facts}
    with Path(LEDGER).open("a") as ledger:
        ledger.write(json.dumps(entry | {"at": time.time(), "by": os.environ["WORKER"]}) + "\n")


def reach_provider(ctx, order, cents):
    """Takes a moment on each side of the effect, so that kills land on both."""
    note("began", ctx)
    time.sleep(random.uniform(0, 0.1))
    note("effect", ctx, order=order, cents=cents)
    time.sleep(random.uniform(0, 0.1))
    return {"paid": cents}


@app.tool(risk_tier="medium", timeout=TIMEOUT)
def pay(ctx: ToolContext, order: str, cents: int, desk: str) -> dict:
    """Pay, at a provider that would pay twice if it were asked twice."""
    return reach_provider(ctx, order, cents)


@app.tool(risk_tier="medium", timeout=TIMEOUT)
def refund(ctx: ToolContext, order: str, cents: int, desk: str) -> dict:
    """Refund, at a provider that can be asked what it did."""
    return reach_provider(ctx, order, cents)


@refund.reconcile
def _(ctx: ToolContext, order, cents, desk):
    if f'"order": "{order}"' not in Path(LEDGER).read_text():
        raise NotExecuted("The provider has no such refund.")
    return {"paid": cents}


@app.tool(risk_tier="medium", timeout=TIMEOUT, idempotent=True)
def credit(ctx: ToolContext, order: str, cents: int, desk: str) -> dict:
    """Credit, at a provider that acts once for each idempotency key."""
    return reach_provider(ctx, order, cents)


@refund.preview
@credit.preview
def _(order, cents, desk):
    return Preview(f"{cents} back on {order}", before={"order": order})


app.agent("clerk", system="You work in a shop.", tools=[pay, refund, credit])
