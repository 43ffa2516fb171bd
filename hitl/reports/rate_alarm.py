"""Whether a tool's firing rate is out of line with its recent days. Pure.

JOINED: The alarm that tells the default group when a tool's firing rate shifts, once an episode.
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
"""One job, with an empty key, checks every tool."""
FACTOR = 2
BACK_WITHIN = 1.5
LEAST_CALLS = 30
"""In the earlier days, and in the day that is said to have halved or doubled."""
LEAST_SILENT_CALLS = 10
G_THRESHOLD = 14
"""Chance gives a G statistic this large about once in 5,000 tries."""
# A day on which the gate never fired is a precedent only if that was unlikely to be chance.
_PRECEDENT_SURPRISE = 7


class RateChange(StrEnum):
    SILENT = auto()
    HALVED = auto()
    DOUBLED = auto()


@dataclass(frozen=True)
class FiringCount:
    fired: int = 0
    calls: int = 0

    @classmethod
    def sum(cls, counts: Iterable["FiringCount"]) -> "FiringCount":
        each = list(counts)
        return cls(sum(one.fired for one in each), sum(one.calls for one in each))

    @property
    def rate(self) -> float:
        return self.fired / self.calls if self.calls else 0


@dataclass(frozen=True)
class ToolHistory:
    """One tool's calls."""

    today: FiringCount
    """In the last 24 hours."""
    usual: FiringCount
    """In the seven days before."""
    ordinary_days: Sequence[FiringCount]
    """Those of the seven that show how much it varies when nothing is wrong."""
    latest: FiringCount
    """Today's, under the policy that judged its last call."""
    before_deploy: FiringCount | None = None
    """All the others, if that policy is new today."""

    def shift(self) -> RateChange | None:
        if self.deploy_silenced_it:
            return RateChange.SILENT
        today, usual = self.today, self.usual
        if _is_silent(today, usual) and not any(
            day.fired == 0 and _surprise(day, usual) >= _PRECEDENT_SURPRISE
            for day in self.ordinary_days
        ):
            return RateChange.SILENT
        if min(today.calls, usual.calls) < LEAST_CALLS:
            return None
        if _surprise(today, usual) < G_THRESHOLD * _dispersion(self.ordinary_days):
            return None
        if today.rate * FACTOR <= usual.rate:
            return RateChange.HALVED
        return RateChange.DOUBLED if today.rate >= usual.rate * FACTOR else None

    @property
    def deploy_silenced_it(self) -> bool:
        return self.before_deploy is not None and _is_silent(self.latest, self.before_deploy)

    def is_over(self, shift: RateChange) -> bool:
        """The rate must come well back from the line, or one that stays near it would flap."""
        now = self.latest if shift is RateChange.SILENT else self.today
        if now.calls < LEAST_SILENT_CALLS or self.shift() is shift:
            return False
        if shift is RateChange.DOUBLED:
            return now.rate <= self.usual.rate * BACK_WITHIN
        return now.rate * BACK_WITHIN >= self.usual.rate


def _is_silent(now: FiringCount, before: FiringCount) -> bool:
    enough = now.calls >= LEAST_SILENT_CALLS and before.calls >= LEAST_CALLS
    return enough and now.fired == 0 and _surprise(now, before) >= G_THRESHOLD


def _surprise(*counts: FiringCount) -> float:
    """The G statistic against the idea that they all have one rate."""
    rate = FiringCount.sum(counts).rate
    return 2 * sum(
        seen * math.log(seen / (each.calls * chance))
        for each in counts
        for seen, chance in ((each.fired, rate), (each.calls - each.fired, 1 - rate))
        if seen
    )


def _dispersion(days: Sequence[FiringCount]) -> float:
    """How many times more the days differ from each other than chance would make them."""
    return max(_surprise(*days) / (len(days) - 1), 1) if len(days) > 1 else 1


EVERY = timedelta(minutes=15)
_DAY = timedelta(days=1)
_EARLIER_DAYS = 7
_REACH = (_EARLIER_DAYS + 1) * _DAY
_ROUND = "firing"
_TITLES = {
    RateChange.SILENT: "The gate has stopped firing for {}",
    RateChange.HALVED: "The gate's firing rate for {} has halved",
    RateChange.DOUBLED: "The gate's firing rate for {} has doubled",
}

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


def schedule(tx: Tx) -> None:
    last = periodic.last_runs(tx, [_ROUND]).get(_ROUND)
    is_due = not last or tx.now - last >= EVERY
    if is_due and _tenants(tx) and periodic.claim_run(tx, _ROUND, tx.now, after=last):
        jobs.enqueue(tx, JOB_KIND, "")


def check(engine: Engine, job: JobRow) -> None:
    with engine.database.snapshot() as tx:
        tenants = _tenants(tx)
    for tenant in tenants:
        with engine.database.snapshot() as tx:
            queries.disable_jit(tx)
            bound = {"tenant": tenant, "since": tx.now - _REACH, "now": tx.now}
            counts = tx.execute(_COUNTS, {**bound, "least": LEAST_CALLS}).all()
        with engine.database.transaction() as tx:
            jobs.check(tx, job)  # So nobody else is opening episodes.
            _review(tx, tenant, counts)
    with engine.database.transaction() as tx:
        jobs.finish(tx, job)


def _tenants(tx: Tx) -> list[str]:
    return queries.active_tenants(tx, tx.now - _REACH, tx.now, least=LEAST_CALLS)


def _review(tx: Tx, tenant: str, counts: Sequence[sa.Row[Any]]) -> None:
    by_tool = defaultdict(list)
    for row in counts:
        by_tool[row.tool].append(row)
    forgotten = (RateAnomalyRow.ended_at < tx.now - _REACH) | RateAnomalyRow.tool.not_in(
        list(by_tool)
    )
    tx.execute(sa.delete(RateAnomalyRow).filter_by(tenant=tenant).where(forgotten))
    known = tx.all(sa.select(RateAnomalyRow).filter_by(tenant=tenant))
    for tool, rows in sorted(by_tool.items()):
        episodes = [each for each in known if each.tool == tool]
        record = _record(rows, episodes, tx.now)
        for each in episodes:
            if not each.ended_at and record.is_over(RateChange(each.shift)):
                this = sa.update(RateAnomalyRow).filter_by(
                    tenant=tenant, tool=tool, shift=each.shift
                )
                tx.execute(this.filter_by(ended_at=None).values(ended_at=tx.now))
        shift = record.shift()
        if shift and not any(_has_told(each, shift, tx.now) for each in episodes):
            tx.execute(sa.insert(RateAnomalyRow).values(tenant=tenant, tool=tool, shift=shift))
            title = _TITLES[shift].format(shorten(tool, 80))
            raise_alert(tx, tenant, title, _detail(tenant, record, shift))


def _record(
    rows: Sequence[sa.Row[Any]], episodes: Sequence[RateAnomalyRow], now: datetime
) -> ToolHistory:
    def total(chosen: Iterable[sa.Row[Any]]) -> FiringCount:
        return FiringCount.sum(FiringCount(row.fired, row.calls) for row in chosen)

    def is_ordinary(age: int) -> bool:
        """The same day last week always is, so that a weekend's habits are learnt."""
        end = now - age * _DAY
        return age == _EARLIER_DAYS or not any(
            each.began_at - _DAY < end and end - _DAY < (each.ended_at or now) for each in episodes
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


def _has_told(episode: RateAnomalyRow, shift: RateChange, now: datetime) -> bool:
    if (episode.shift, shift) == (RateChange.SILENT, RateChange.HALVED):
        # A silence weighs on the day's rate for a day after it ends.
        return not episode.ended_at or now - episode.ended_at < _DAY
    return episode.shift == shift and not episode.ended_at


def _detail(tenant: str, record: ToolHistory, shift: RateChange) -> str:
    def told(count: FiringCount) -> str:
        return f"{count.fired:,} of {count.calls:,} calls ({percent(count.fired, count.calls)})"

    if record.before_deploy and record.deploy_silenced_it:
        figures = f"{told(record.latest)} since the policy changed, against "
        figures += f"{told(record.before_deploy)} before"
    else:
        figures = f"{told(record.today)} in the last 24 hours, against "
        figures += f"{told(record.usual)} in the {_EARLIER_DAYS} days before"
    risk = (
        ""
        if shift is RateChange.DOUBLED
        else " Calls that need approval may be running without it."
    )
    return (
        f"It fired on {figures}.{risk} Look for a change to the policy, the tool or the agent, "
        f"and see `hitl report --tenant {tenant}`."
    )
