"""The bank, with a tripwire on each side of every commit, publish and side effect of a job.

The wires are at the bottom, so a new commit in hitl is a new point without anyone listing it.
A point is named by its job and its place there, such as `run_call: after commit 1`.
"""

import functools
import json
import os
import signal
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import httpx2
import psycopg2
from redis import Redis
from slack_sdk import WebClient, WebhookClient

from hitl import App, ToolContext
from hitl.runtime.worker import Worker
from hitl.store.transaction import Tx

ARMED, TRAIL, TRIPPED = Path("armed.json"), Path("trail.txt"), Path("tripped.txt")

_WORKER = os.getpid()  # It loads the app, and leads its process group.
_task = threading.local()

_WORKFLOW_OF_JOB = """
    SELECT w.workflow_id FROM hitl.jobs j
    LEFT JOIN hitl.clicks c ON c.click_id = j.key
    LEFT JOIN hitl.approvals a ON a.review_id = coalesce(c.review_id, j.key)
    JOIN hitl.workflows w ON w.key::text = coalesce(a.workflow_key::text, j.key)
    WHERE j.job_id = %s
"""


def begin(kind, workflow_id_of):
    armed = json.loads(ARMED.read_text()) if ARMED.exists() else None
    _task.armed = armed if armed and armed["workflow_id"] == workflow_id_of() else None
    _task.kind, _task.passed = kind, Counter()


def reach(place):
    if not (armed := getattr(_task, "armed", None)):
        return
    _task.passed[place] += 1
    point = f"{_task.kind}: {place} {_task.passed[place]}"
    with TRAIL.open("a") as trail:
        trail.write(f"{point}\n")
    if point == armed["point"] and not TRIPPED.exists():
        TRIPPED.write_text(point)
        os.killpg(_WORKER, signal.Signals[armed["signal"]])
        if armed["signal"] == "SIGKILL":
            os.kill(os.getpid(), signal.SIGKILL)  # A tool is in a group of its own.


def wire(owner, method, what):
    original = getattr(owner, method)

    @functools.wraps(original)
    def wired(*args, **kwargs):
        reach(f"before {what}")
        result = original(*args, **kwargs)
        reach(f"after {what}")
        return result

    setattr(owner, method, wired)


wire(Tx, "commit", "commit")
wire(Redis, "lpush", "publish")
wire(WebClient, "api_call", "Slack request")
wire(WebhookClient, "send_dict", "Slack request")
wire(httpx2.Client, "send", "model request")


def _run_job(worker, job_id, kind, run=Worker.run, **options):
    def workflow_id():
        with closing(psycopg2.connect(os.environ["DATABASE_URL"])) as connection:
            cursor = connection.cursor()
            cursor.execute(_WORKFLOW_OF_JOB, [job_id])
            return (cursor.fetchone() or [None])[0]

    begin(kind, workflow_id)
    return run(worker, job_id, kind, **options)


Worker.run = _run_job  # An app's Celery signal receivers do not fire for hitl's jobs.


app = App()


@app.tool(risk_tier="high", timeout=float(os.environ.get("PAY_TIMEOUT", "120")))
def pay(ctx: ToolContext, account: str, cents: int) -> dict:
    """Pay into an account."""
    begin("run_call", lambda: ctx.workflow_id)
    reach("before effect")
    with Path("ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps({"workflow_id": ctx.workflow_id, "cents": cents}) + "\n")
    reach("after effect")
    return {"paid": cents}


app.agent("teller", system="You work in a bank.", tools=[pay])
