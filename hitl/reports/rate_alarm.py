"""Alerts the default group when a tool's firing rate is out of line with its recent days.

The firing rate is the share of calls that the policy denies or sends for approval. An anomaly is
stored for as long as it lasts, so that it raises one alert.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import Any

import sqlalchemy as sa

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.engine import Engine
from hitl.reports import periodic, queries
from hitl.reports.formats import percent
from hitl.reports.queries import FIRED
from hitl.store.tables import JobRow, RateAnomalyRow
from hitl.store.transaction import Tx
from hitl.text import shorten

JOB_KIND = "firing"
"""The kind of the one job that checks how often each tool's calls are denied or need approval."""

_CHECK_EVERY = timedelta(minutes=15)
_DAY = timedelta(days=1)
_EARLIER_DAYS = 7
_WINDOW = (_EARLIER_DAYS + 1) * _DAY
_ALERT_FACTOR = 2
_RECOVERY_FACTOR = 1.5  # This is below the alert's factor, so that a borderline rate does not flap.
_MIN_CALLS = 30
_MIN_SILENT_CALLS = 10
_G_THRESHOLD = 14  # Chance gives a G statistic this large about once in 5,000 tries.
# An earlier day without firing excuses today's silence only if it was too quiet to be chance.
_PRECEDENT_G_THRESHOLD = 7

_COUNTS = sa.text(f"""
SELECT * FROM (
    SELECT tool, policy_digest, floor(extract(epoch FROM :now - created_at) / 86400)::int AS age,
        count(*) FILTER (WHERE {FIRED}) AS fired, count(*) AS calls, max(seq) AS last_seq,
        sum(count(*)) OVER (PARTITION BY tool) AS volume
    FROM hitl.calls
    WHERE tenant = :tenant AND created_at > :since AND created_at <= :now AND verdict IS NOT NULL
    GROUP BY 1, 2, 3
) days WHERE volume >= :least
""")


class RateChange(StrEnum):
    SILENT = auto()
    HALVED = auto()
    DOUBLED = auto()


@dataclass(frozen=True)
class FiringCount:
    fired: int = 0
    calls: int = 0

    @classmethod
    def sum(cls, counts: Sequence["FiringCount"]) -> "FiringCount":
        return cls(sum(count.fired for count in counts), sum(count.calls for count in counts))

    @property
    def rate(self) -> float:
        return self.fired / self.calls if self.calls else 0


@dataclass(frozen=True)
class ToolHistory:
    """One tool's recent calls, to test for a change in the share denied or sent for approval."""

    today: FiringCount
    """The calls of the last 24 hours."""
    usual: FiringCount
    """The calls of the seven days before the last 24 hours."""
    ordinary_days: Sequence[FiringCount]
    """The earlier days without an anomaly, which show how much the rate normally varies."""
    latest: FiringCount
    """Today's calls that were judged by the same policy as the most recent call."""
    before_deploy: FiringCount | None = None
    """The calls judged by earlier policies. It is None unless the policy changed today."""

    def shift(self) -> RateChange | None:
        if self.is_silent_since_deploy:
            return RateChange.SILENT
        today, usual = self.today, self.usual
        if _is_silent(today, usual) and not any(
            day.fired == 0 and _g_statistic(day, usual) >= _PRECEDENT_G_THRESHOLD
            for day in self.ordinary_days
        ):
            return RateChange.SILENT
        if min(today.calls, usual.calls) < _MIN_CALLS:
            return None
        if _g_statistic(today, usual) < _G_THRESHOLD * _dispersion(self.ordinary_days):
            return None
        if today.rate * _ALERT_FACTOR <= usual.rate:
            return RateChange.HALVED
        return RateChange.DOUBLED if today.rate >= usual.rate * _ALERT_FACTOR else None

    @property
    def is_silent_since_deploy(self) -> bool:
        return self.before_deploy is not None and _is_silent(self.latest, self.before_deploy)

    def is_over(self, shift: RateChange) -> bool:
        """Returns whether an open anomaly has ended, with the rate back near its usual level."""
        now = self.latest if shift is RateChange.SILENT else self.today
        if now.calls < _MIN_SILENT_CALLS or self.shift() is shift:
            return False
        if shift is RateChange.DOUBLED:
            return now.rate <= self.usual.rate * _RECOVERY_FACTOR
        return now.rate * _RECOVERY_FACTOR >= self.usual.rate


_TITLES = {
    RateChange.SILENT: "The gate has stopped firing for {}",
    RateChange.HALVED: "The gate's firing rate for {} has halved",
    RateChange.DOUBLED: "The gate's firing rate for {} has doubled",
}


def schedule(tx: Tx) -> None:
    last = periodic.last_runs(tx, [JOB_KIND]).get(JOB_KIND)
    is_due = not last or tx.now - last >= _CHECK_EVERY
    if is_due and _active_tenants(tx) and periodic.claim_run(tx, JOB_KIND, tx.now, after=last):
        jobs.enqueue(tx, JOB_KIND, "")


def check(engine: Engine, job: JobRow) -> None:
    """Alerts on each tool whose share of calls denied or sent for approval has become unusual.

    It covers every active tenant. Each such anomaly is stored, and closed when it ends.
    """
    with engine.database.snapshot() as tx:
        tenants = _active_tenants(tx)
    for tenant in tenants:
        with engine.database.snapshot() as tx:
            queries.disable_jit(tx)
            bound = {"tenant": tenant, "since": tx.now - _WINDOW, "now": tx.now}
            counts = tx.execute(_COUNTS, {**bound, "least": _MIN_CALLS}).all()
        with engine.database.transaction() as tx:
            jobs.check(tx, job)  # The lease keeps other workers from opening the same anomaly.
            _update_anomalies(tx, tenant, counts)
    with engine.database.transaction() as tx:
        jobs.finish(tx, job)


def _active_tenants(tx: Tx) -> list[str]:
    return queries.active_tenants(tx, tx.now - _WINDOW, tx.now, min_calls=_MIN_CALLS)


def _update_anomalies(tx: Tx, tenant: str, counts: Sequence[sa.Row[Any]]) -> None:
    by_tool = defaultdict(list)
    for row in counts:
        by_tool[row.tool].append(row)
    is_old = RateAnomalyRow.ended_at < tx.now - _WINDOW
    is_unused = RateAnomalyRow.tool.not_in(list(by_tool))
    tx.execute(sa.delete(RateAnomalyRow).filter_by(tenant=tenant).where(is_old | is_unused))
    known = tx.all(sa.select(RateAnomalyRow).filter_by(tenant=tenant))
    for tool, rows in sorted(by_tool.items()):
        anomalies = [row for row in known if row.tool == tool]
        history = _tool_history(rows, anomalies, tx.now)
        for anomaly in anomalies:
            if not anomaly.ended_at and history.is_over(RateChange(anomaly.shift)):
                key = {"tenant": tenant, "tool": tool, "shift": anomaly.shift, "ended_at": None}
                tx.execute(sa.update(RateAnomalyRow).filter_by(**key).values(ended_at=tx.now))
        shift = history.shift()
        if shift and not any(_explains(anomaly, shift, tx.now) for anomaly in anomalies):
            tx.execute(sa.insert(RateAnomalyRow).values(tenant=tenant, tool=tool, shift=shift))
            title = _TITLES[shift].format(shorten(tool, 80))
            raise_alert(tx, tenant, title, _alert_detail(tenant, history, shift))


def _tool_history(
    rows: Sequence[sa.Row[Any]], anomalies: Sequence[RateAnomalyRow], now: datetime
) -> ToolHistory:
    def total(chosen: Iterable[sa.Row[Any]]) -> FiringCount:
        return FiringCount.sum([FiringCount(row.fired, row.calls) for row in chosen])

    def is_ordinary(age: int) -> bool:
        """Returns whether the day `age` days ago had no anomaly, or was exactly one week ago."""
        end = now - age * _DAY
        return age == _EARLIER_DAYS or not any(
            row.began_at - _DAY < end and end - _DAY < (row.ended_at or now) for row in anomalies
        )

    digest = max(rows, key=lambda row: row.last_seq).policy_digest
    is_new = not any(row.age and row.policy_digest == digest for row in rows)
    ages = {row.age for row in rows if row.age and is_ordinary(row.age)}
    return ToolHistory(
        today=total(row for row in rows if not row.age),
        usual=total(row for row in rows if row.age),
        ordinary_days=[total(row for row in rows if row.age == age) for age in ages],
        latest=total(row for row in rows if not row.age and row.policy_digest == digest),
        before_deploy=total(row for row in rows if row.policy_digest != digest) if is_new else None,
    )


def _explains(anomaly: RateAnomalyRow, shift: RateChange, now: datetime) -> bool:
    """Returns whether a known anomaly accounts for this change, which then needs no new alert."""
    if (anomaly.shift, shift) == (RateChange.SILENT, RateChange.HALVED):
        # A silence lowers the 24-hour rate for a day after it ends.
        return not anomaly.ended_at or now - anomaly.ended_at < _DAY
    return anomaly.shift == shift and not anomaly.ended_at


def _alert_detail(tenant: str, history: ToolHistory, shift: RateChange) -> str:
    def describe(count: FiringCount) -> str:
        return f"{count.fired:,} of {count.calls:,} calls ({percent(count.fired, count.calls)})"

    if history.before_deploy and history.is_silent_since_deploy:
        figures = f"{describe(history.latest)} since the policy changed, against "
        figures += f"{describe(history.before_deploy)} before"
    else:
        figures = f"{describe(history.today)} in the last 24 hours, against "
        figures += f"{describe(history.usual)} in the {_EARLIER_DAYS} days before"
    risk = " Calls that need approval may be running without it." * (shift != RateChange.DOUBLED)
    return (
        f"It fired on {figures}.{risk} Look for a change to the policy, the tool or the agent, "
        f"and see `hitl report --tenant {tenant}`."
    )


def _is_silent(now: FiringCount, before: FiringCount) -> bool:
    enough = now.calls >= _MIN_SILENT_CALLS and before.calls >= _MIN_CALLS
    return enough and now.fired == 0 and _g_statistic(now, before) >= _G_THRESHOLD


def _g_statistic(*counts: FiringCount) -> float:
    """Returns the G-test statistic for the hypothesis that all the counts have the same rate."""
    rate = FiringCount.sum(counts).rate
    return 2 * sum(
        seen * math.log(seen / (count.calls * chance))
        for count in counts
        for seen, chance in ((count.fired, rate), (count.calls - count.fired, 1 - rate))
        if seen
    )


def _dispersion(days: Sequence[FiringCount]) -> float:
    """Returns how much the daily rates vary, as a multiple of what chance explains, at least 1."""
    return max(_g_statistic(*days) / (len(days) - 1), 1) if len(days) > 1 else 1
