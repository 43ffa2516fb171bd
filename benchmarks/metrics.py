"""What a scrape and beat's counting cost, at one size and at a tenth of it.

It runs the application in this process. The two sizes take turns, so that they share any drift.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table

from hitl.embedded.postgres import postgres
from hitl.policy import Policies
from hitl.store import schema
from hitl.store.database import Database
from tests.http.bank import POLICY
from tests.metrics.deployment import EVENTS_PER_PAUSED, Deployment

SAMPLES = 100
TARGET_RATIO = 1.5

_NEW_WORKFLOWS = 20


def medians(deployments, work, prepare=lambda each: None):
    """In milliseconds."""
    times = {each: [] for each in deployments}
    for _ in range(SAMPLES):
        for each in deployments:
            prepare(each)
            began = time.perf_counter()
            work(each)
            times[each].append(1000 * (time.perf_counter() - began))
    return [statistics.median(each) for each in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paused", type=int, default=100_000)
    sizes = (paused := parser.parse_args().paused) // 10, paused
    with ExitStack() as stack:
        policy = Path(stack.enter_context(TemporaryDirectory()), "policy.toml")
        policy.write_text(POLICY)
        both = []
        for size in sizes:
            server = stack.enter_context(postgres(durable=False))
            database = stack.enter_context(closing(Database(server.url)))
            schema.migrate(database)
            both.append(Deployment(database, Policies(policy), size))
        figures = {
            "A scrape": medians(both, Deployment.scrape),
            "Counting, with nothing new": medians(both, Deployment.count),
            f"Counting {_NEW_WORKFLOWS} new workflows": medians(
                both, Deployment.count, lambda each: each.copy("finished", _NEW_WORKFLOWS)
            ),
        }

    headings = (f"{size:,} paused, {size * EVENTS_PER_PAUSED:,} events" for size in sizes)
    table = Table("Median, ms", *headings, "Ratio")
    for name, (small, large) in figures.items():
        table.add_row(name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}")
    backlog = f"The backlog was counted at {both[1].events_a_second:,.0f} events a second."
    Console().print(table, backlog, f"Target: ratios of at most {TARGET_RATIO}")
    return 0 if all(large <= TARGET_RATIO * small for small, large in figures.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
