"""Steady, mixed load: whether anything grows with time, and what an approval stores.

Each workflow looks up six orders, asks for a refund, and ends. Most are approved by the API, and
the others are clicked in Slack, rejected, or left to be reminded, escalated and expired. People
read the inbox, and /metrics is scraped. The first third warms up; the median of the last third is
held to that of the second.
"""

import time
from collections import defaultdict
from contextlib import suppress
from statistics import median

import psutil
import redis

from benchmarks.growth import storage
from benchmarks.growth.deployment import API, deployed
from benchmarks.growth.figures import Figure, none_of
from benchmarks.growth.script import REVIEWER, Fate
from benchmarks.growth.traffic import Traffic, every
from tests.support.waiting import wait_until

APPROVALS_A_MONTH = 50_000
# How far each may rise without that being growth: pools fill lazily, and jobs come and go.
NOISE = {"MB": 3, "connections": 2, "rows": 10}

_PER_SECOND = 4
_FATES = (*[Fate.APPROVED] * 5, Fate.CLICKED, Fate.REJECTED, Fate.EXPIRED)
_MODEL_SECONDS = 2
_SAMPLES = 30


def measure(minutes, show):
    with deployed() as deployment:
        deployment.model_seconds = _MODEL_SECONDS
        traffic = Traffic(deployment, _PER_SECOND, _FATES)
        empty, series = storage.stored(deployment), defaultdict(list)
        with traffic.flowing(), every(2, lambda: _read(deployment)):
            for done in range(1, _SAMPLES + 1):
                time.sleep(60 * minutes / _SAMPLES)
                held = _held(deployment)
                for key, value in held.items():
                    series[key].append(value)
                now = (f"{name} {value:.0f} {unit}" for (name, unit), value in held.items())
                show(", ".join(now), done, _SAMPLES)

        for (name, unit), values in series.items():
            third = _SAMPLES // 3
            thirds = [median(values[at : at + third]) for at in range(0, _SAMPLES, third)]
            value = f"{' → '.join(f'{each:.0f}' for each in thirds)} {unit}"
            target = f"last step at most +{NOISE[unit]}"
            yield Figure(name, value, target, thirds[2] - thirds[1] <= NOISE[unit])
        with suppress(AssertionError):  # The last cards are still to be updated.
            wait_until(lambda: not deployment.count("hitl.jobs"))
        yield none_of("Job rows left at the end", deployment.count("hitl.jobs"))
        yield from traffic.losses()

        approvals = deployment.count("hitl.approvals")
        for group, kb in storage.kb_each(empty, storage.stored(deployment), approvals).items():
            monthly = f"{kb * APPROVALS_A_MONTH / 1000:,.0f} MB for {APPROVALS_A_MONTH:,}"
            yield Figure(group, f"{kb:.1f} KB an approval, {monthly}")


def _read(deployment):
    deployment.get("/approvals", deployment.cookie(REVIEWER))
    for path in (f"{API}/approvals", "/metrics"):
        deployment.get(path, deployment.bearer("admin"))


def _held(deployment):
    """By name and unit."""
    nodes = {
        "Web": deployment.web,
        "Control and tools": deployment.quick,
        "Model": deployment.model,
        "Beat": deployment.beat,
    }
    ours = "pg_stat_activity WHERE application_name = 'hitl'"  # Some are this benchmark's.
    with redis.Redis.from_url(deployment.cluster.redis.url) as broker:
        info = broker.info()
    return {(name, "MB"): _megabytes(node) for name, node in nodes.items()} | {
        ("Redis", "MB"): info["used_memory"] / 1e6,
        ("Redis", "connections"): info["connected_clients"],
        ("PostgreSQL", "connections"): deployment.count(ours),
        ("Jobs", "rows"): deployment.count("hitl.jobs"),
    }


def _megabytes(node):
    """PSS, with its children."""
    total = 0
    for process in node.container.family():
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6
