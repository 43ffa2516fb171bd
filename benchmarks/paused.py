"""How quickly a decision becomes a running tool, and what waiting costs, with many paused.

Everything goes through real processes, Redis, and PostgreSQL with fsync on.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import redis
import sqlalchemy as sa
from rich.console import Console
from rich.progress import track
from rich.table import Table

from hitl.channels.floods.rules import SIMILAR_CARDS
from hitl.embedded.servers import run_postgres
from hitl.store import schema
from tests.support.cluster import running_cluster
from tests.support.fakes.anthropic import FakeAnthropic, reply, tool_use
from tests.support.fakes.slack import FakeSlack
from tests.support.waiting import wait_until

SECONDS_BETWEEN_SAMPLES = 0.1
WARM_UP = 20
# Slack takes one post a second in each.
CHANNELS = [f"C0DESK{number}" for number in range(20)]
QUIET = "QUIET"
TARGETS_MS = {"API decision to tool": 100, "Slack acknowledgement": 50}

progress = Console(stderr=True)


def policy():
    """A payment to a channel's name gets a card there. One to `QUIET` gets none."""
    text = '[defaults]\nreviewers = "QUIET"\nremind_after = "3h"\nescalate_after = "3h"\n'
    for name in (QUIET, *CHANNELS):
        text += f'[groups.{name}]\nmembers = ["ana@example.com"]\n'
        text += "" if name == QUIET else f'slack_channel = "{name}"\n'
        text += f'[[rules]]\nname = "{name}"\ntool = "pay"\nreviewers = "{name}"\n'
        text += f"when = \"params.account == '{name}'\"\n"
    return text


def pay_then_stop(request):
    (*_, last) = messages = request["messages"]
    if len(messages) > 1:
        return reply("Done")
    return reply("Paying.", tool_use("pay", account=last["content"][0]["text"], cents=8000))


class Bench:
    def __init__(self, stack):
        claude = stack.enter_context(FakeAnthropic())
        claude.respond = pay_then_stop
        self.slack = stack.enter_context(FakeSlack(one_post_a_second=True))
        self.ana = self.slack.add_user("ana@example.com")
        for channel in CHANNELS:
            self.slack.add_channel(channel)
        folder = Path(stack.enter_context(TemporaryDirectory()))
        url = stack.enter_context(run_postgres(durable=True)).url
        self.cluster = cluster = stack.enter_context(
            running_cluster(folder, url, claude.env | self.slack.env)
        )
        schema.migrate(cluster.database)
        (folder / "policy.toml").write_text(policy())
        for setting in ("HITL_SWEEP_SECONDS", "HITL_LEASE_SECONDS", "WEB_CONCURRENCY"):
            del cluster.env[setting]
        cluster.cold = True
        self.nodes = [cluster.web(), cluster.worker("control,tools", 4), cluster.beat()]
        self.model_worker = cluster.worker("model", 4)
        for node in (*self.nodes, self.model_worker):
            node.container.ready()
        self.web = stack.enter_context(httpx2.Client(base_url=cluster.url, trust_env=False))

    def count(self, query):
        with self.cluster.database.transaction() as tx:
            return tx.execute(sa.text(f"SELECT count(*) FROM {query}")).scalar_one()

    def settle(self):
        def idle():
            time.sleep(0.5)
            return not self.count("hitl.jobs WHERE kind <> 'timer'")

        wait_until(idle, timeout=1800, what="every job to finish")

    def pause(self, accounts):
        """Returns the workflows' ids."""
        self.cluster.api()
        with ThreadPoolExecutor(2) as senders:
            starts = senders.map(self.cluster.start_workflow, accounts)
            started = list(track(starts, "Pausing", len(accounts), console=progress))
        self.settle()
        return started

    def measure(self, samples):
        """Returns each series of seconds by name, and then what is held while idle."""
        size, series = WARM_UP + samples, defaultdict(list)
        # A channel has only a few open cards of similar requests, and each click needs a card.
        per_round = len(CHANNELS) * SIMILAR_CARDS // 2
        for done in range(0, size, per_round):
            for name, seconds in self._measure_round(min(per_round, size - done)).items():
                series[name] += seconds
        return {name: seconds[WARM_UP:] for name, seconds in series.items()}, self._footprint()

    def _measure_round(self, size):
        accounts = [CHANNELS[number % len(CHANNELS)] for number in range(2 * size)]
        workflows = [self.cluster.workflow(each) for each in self.pause(accounts)]
        cards = {m.buttons["Approve"]["value"]: m for m in self.slack.posted if m.buttons}

        def by_api(approval_id):
            return lambda: self.cluster.decide(approval_id)

        def by_slack(approval_id):
            body, headers = self.slack.click(cards[approval_id], "Approve", self.ana)
            return lambda: self.web.post("/slack/interactions", content=body, headers=headers)

        # The stand-in for Claude would otherwise take the cores that are being measured.
        self.model_worker.container.kill("SIGSTOP")
        api_answer, api_tool = self._time(workflows[:size], by_api)
        slack_answer, slack_tool = self._time(workflows[size:], by_slack)
        self.model_worker.container.kill("SIGCONT")
        self.settle()
        return {
            "API answer": api_answer,
            "API decision to tool": api_tool,
            "Slack acknowledgement": slack_answer,
            "Slack click to tool": slack_tool,
        }

    def _time(self, workflows, prepare):
        sent_at, answered = {}, []
        for workflow in track(workflows, "Deciding", console=progress, auto_refresh=False):
            send = prepare(workflow["pending_approvals"][0])
            sent_at[workflow["workflow_id"]] = began = time.time()
            send().raise_for_status()
            answered.append(time.time() - began)
            time.sleep(SECONDS_BETWEEN_SAMPLES)

        def all_ran():
            ran_at = {entry["workflow_id"]: entry["at"] for entry in self.cluster.ledger()}
            return sent_at.keys() <= ran_at.keys() and ran_at

        ran_at = wait_until(all_ran, timeout=120)
        started = [ran_at[workflow_id] - at for workflow_id, at in sent_at.items()]
        return answered, started

    def _footprint(self):
        processes = [
            p for node in (*self.nodes, self.model_worker) for p in node.container.family()
        ]
        with redis.Redis.from_url(self.cluster.redis.url) as broker:
            keys = broker.dbsize()
        return {
            "Paused workflows": self.count("hitl.workflows WHERE status = 'PAUSED_FOR_APPROVAL'"),
            "Threads": sum(process.num_threads() for process in processes),
            "Redis keys": keys,
            "Database connections": self.count("pg_stat_activity WHERE application_name = 'hitl'"),
            "Memory, MB (PSS)": sum(p.memory_full_info().pss for p in processes) // 2**20,
        }


def p50_and_p99_ms(seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return cuts[49] * 1000, cuts[98] * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paused", type=int, default=10_000)
    parser.add_argument("--samples", type=int, default=300)
    options = parser.parse_args()

    with redirect_stdout(StringIO()), ExitStack() as stack:  # The cluster prints its logs.
        bench = Bench(stack)
        few, few_held = bench.measure(options.samples)
        bench.pause([QUIET] * options.paused)
        many, many_held = bench.measure(options.samples)

    table = Table("", "None waiting", f"{options.paused:,} waiting")
    for name in few:
        cells = ("{:.1f} / {:.1f}".format(*p50_and_p99_ms(run[name])) for run in (few, many))
        table.add_row(f"{name}, ms (p50 / p99)", *cells)
    for name in few_held:
        table.add_row(name, f"{few_held[name]:,}", f"{many_held[name]:,}")
    Console().print(table)
    missed = [name for name, ms in TARGETS_MS.items() if p50_and_p99_ms(many[name])[1] >= ms]
    sys.exit(f"Missed the p99 target of: {', '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
