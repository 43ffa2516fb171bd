"""The answer to a scrape, the same from every process."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, product

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from hitl.engine import Engine
from hitl.reports.metrics import labels, series
from hitl.reports.metrics.gauges import gauges
from hitl.reports.metrics.labels import Labels, Totals

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _Reading:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def scrape(engine: Engine) -> bytes:
    with engine.database.snapshot() as tx:
        totals, live = labels.totals(tx), list(gauges(tx))
    counters = _counters(totals, Labels(engine, totals))
    return generate_latest(_Reading([*counters, _decision_time(totals), _pending(totals), *live]))


def _counters(totals: Totals, known: Labels) -> Iterator[Metric]:
    """With their zeros: `increase()` misses the event that makes a series appear."""
    for tally in series.COUNTERS:
        family = CounterMetricFamily(tally.name, tally.meaning, labels=list(tally.labels))
        choices = [ours or known.values(name) for name, ours in tally.labels.items()]
        for values in product(*choices):
            family.add_metric(values, totals.get((tally.name, values), 0))
        yield family


def _decision_time(totals: Totals) -> Metric:
    tally = series.DECISION_TIME
    family = HistogramMetricFamily(tally.name, tally.meaning, labels=["outcome"])
    bounds = tally.labels["le"]
    for outcome in tally.labels["outcome"]:
        counts = accumulate(totals.get((tally.name, (outcome, le)), 0) for le in bounds)
        buckets = list(zip(map(floatToGoString, bounds), counts, strict=True))
        seconds = totals.get((series.DECISION_TIME_SUM.name, (outcome,)), 0)
        family.add_metric([outcome], buckets, seconds)
    return family


def _pending(totals: Totals) -> Metric:
    """Counting their rows would cost more with each paused workflow."""
    opened, closed = (
        sum(value for (name, _), value in totals.items() if name == tally.name)
        for tally in (series.REQUESTED, series.APPROVAL_OUTCOMES)
    )
    return GaugeMetricFamily(
        "hitl_approvals_pending", "Approvals that wait for people.", opened - closed
    )
