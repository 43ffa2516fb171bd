"""How many posts one caller's flood makes in Slack, and how long another caller's card takes.

Everything goes through real processes, Redis, and PostgreSQL with fsync on. Slack is the fake.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
from rich.console import Console
from rich.table import Table

from hitl.embedded.servers import run_postgres
from hitl.store import schema
from tests.support.cluster import running_cluster
from tests.support.fakes.slack import FakeSlack
from tests.support.waiting import wait_until

CHANNEL = "C0SUPPORT"
POLICY = f"""
[tools]
"*" = "high"

[groups.support]
members = ["ana@example.com"]
slack_channel = "{CHANNEL}"
"""
MOST_POSTS, MOST_SECONDS = 20, 5
OTHER_CALLERS = 5


def start(stack, slack):
    folder = Path(stack.enter_context(TemporaryDirectory()))
    url = stack.enter_context(run_postgres(durable=True)).url
    cluster = stack.enter_context(running_cluster(folder, url, slack.env))
    schema.migrate(cluster.database)
    (folder / "policy.toml").write_text(POLICY)
    for setting in ("HITL_SWEEP_SECONDS", "HITL_LEASE_SECONDS", "WEB_CONCURRENCY"):
        del cluster.env[setting]
    for node in cluster.web(), cluster.worker("control", None), cluster.beat():
        node.container.ready()
    return cluster


def measure(stack, requests, seconds, tools):
    slack = stack.enter_context(FakeSlack(one_post_a_second=True))
    slack.add_channel(CHANNEL)
    cluster = start(stack, slack)
    api = stack.enter_context(httpx2.Client(base_url=cluster.url, timeout=60, trust_env=False))
    runaway = cluster.token("agent", name="runaway")
    others = [cluster.token("agent", name=f"other-{n}") for n in range(OTHER_CALLERS)]

    def ask(token, workflow_id, tool):
        body = {"workflow_id": workflow_id, "tool": tool, "params": {"cents": 8000}}
        headers = {"Authorization": f"Bearer {token}"}
        answer = api.post("/v1/agent/action-request", json=body, headers=headers)
        return answer.raise_for_status().json()["approval_id"]

    def flood(number):
        time.sleep(max(began + seconds * number / requests - time.monotonic(), 0))
        ask(runaway, f"flood-{number}", f"refund_{number % tools}")

    def time_card(number):
        time.sleep(max(began + seconds * (number + 0.1) / OTHER_CALLERS - time.monotonic(), 0))
        sent_at = time.monotonic()
        approval_id = ask(others[number], f"other-{number}", "pay")
        wait_until(lambda: any(approval_id in each.shown for each in slack.posted), timeout=300)
        return time.monotonic() - sent_at

    began = time.monotonic()
    with ThreadPoolExecutor(4) as senders:
        sent = senders.map(flood, range(requests))
        waits = [time_card(number) for number in range(OTHER_CALLERS)]
        list(sent)
    took, posts = time.monotonic() - began, len(slack.posted) - OTHER_CALLERS
    unfinished = "SELECT FROM hitl.jobs WHERE kind IN ('card', 'slack_digests')"
    wait_until(lambda: not cluster.sql(unfinished), timeout=600, what="the digest's last update")
    digests = [each.text for each in slack.posted if not each.buttons]
    return took, posts, waits, len(slack.calls_to("chat.update")), digests


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--tools", type=int, default=1, help="With many, few requests are similar.")
    options = parser.parse_args()

    with redirect_stdout(StringIO()), ExitStack() as stack:  # The cluster prints its logs.
        took, posts, waits, updates, digests = measure(stack, **vars(options))

    table = Table(f"{options.requests:,} requests in {took:.0f} s", "")
    table.add_row("Posts about them meanwhile", str(posts))
    table.add_row("Updates of messages", str(updates))
    table.add_row("Other callers' cards, s", ", ".join(f"{wait:.1f}" for wait in waits))
    table.add_row("Digests", "\n".join(digests))
    Console().print(table)
    missed = posts > MOST_POSTS * max(took / 60, 1) or max(waits) > MOST_SECONDS
    sys.exit(f"Missed {MOST_POSTS} posts a minute, or a card in {MOST_SECONDS} s." if missed else 0)


if __name__ == "__main__":
    main()
