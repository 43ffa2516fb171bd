"""The method, which is the same for every contender."""

import statistics
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from random import Random

import psutil

from benchmarks.compare.stage import families

_WARM_UP = 100
_DISCARDED_SAMPLES = 10
_FILLED_AT_ONCE = 500


@dataclass(frozen=True)
class Plan:
    paused: int
    samples: int
    burst: int
    repeats: int

    @property
    def walks(self):
        """Workflows that are weighed. Tables grow by whole pages, so a few give a rough figure."""
        return min(max(self.paused // 200, 5), 50)

    @property
    def idle_seconds(self):
        """A minute takes in the slowest periodic work of any contender. A trial run is shorter."""
        return min(max(self.paused // 150, 5), 60)


def measure(contender, plan, postgres_pid, show):
    """Returns each figure's values: one for each repeat, or one in all.

    `show(step, done, total)` is called only between timed parts.
    """
    figures = defaultdict(list)

    def note(**values):
        for name, value in values.items():
            figures[name].append(value)

    def idle(seconds):
        contender.stage.sql("VACUUM ANALYZE")
        contender.stage.sql("CHECKPOINT")
        return _idle(contender.pids, postgres_pid, seconds)

    show(f"taking {plan.walks + 1} workflows through 20 turns")
    note(**contender.storage(plan.walks))
    show("warming up")
    contender.sender.burst(contender.pause(_WARM_UP))
    show("idle, with none waiting")
    cpu, memory = idle(min(plan.idle_seconds, 15))
    note(empty_cpu=cpu, empty_mb=memory)

    pool = []
    while len(pool) < plan.paused:
        show("filling the pool", len(pool), plan.paused)
        pool += contender.pause(min(_FILLED_AT_ONCE, plan.paused - len(pool)))
    show(f"idle, with {plan.paused:,} waiting")
    cpu, memory = idle(plan.idle_seconds)
    note(idle_cpu=cpu, idle_mb=memory)

    random = Random(0)

    def draw(number):
        """From anywhere in the pool, which is topped up first so that it never falls short."""
        pool.extend(contender.pause(number))
        random.shuffle(pool)
        return [pool.pop() for _ in range(number)]

    for repeat in range(plan.repeats):
        show("resuming one by one", repeat, plan.repeats)
        seconds = contender.sender.one_by_one(draw(_DISCARDED_SAMPLES + plan.samples))
        p50, p99 = p50_and_p99_ms(seconds[_DISCARDED_SAMPLES:])
        show("burst", repeat, plan.repeats)
        elapsed, _ = contender.sender.burst(draw(plan.burst))
        note(resume_p50=p50, resume_p99=p99, burst=plan.burst / elapsed)
    for extra in contender.extras(plan, show):
        note(**extra)
    return dict(figures)


def p50_and_p99_ms(seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return cuts[49] * 1000, cuts[98] * 1000


def _idle(pids, postgres_pid, seconds):
    """Percent of a core, with PostgreSQL's, and megabytes of PSS, without."""
    time.sleep(1)  # For what follows the last commit.
    before, began = _cpu_seconds(*pids, postgres_pid), time.monotonic()
    time.sleep(seconds)
    used = _cpu_seconds(*pids, postgres_pid) - before
    share = 100 * used / (time.monotonic() - began)
    return share, sum(process.memory_full_info().pss for process in families(*pids)) / 1e6


def _cpu_seconds(*pids):
    total = 0
    for process in families(*pids):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # Its own, and its ended children's.
    return total
