"""The alarm that tells the default group when a tool's firing rate shifts, once an episode."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.engine import Engine
from hitl.reports import reading, rounds
from hitl.reports.queries import FIRED
from hitl.reports.shifts import LEAST_CALLS, Count, Record, Shift
from hitl.reports.wording import percent
from hitl.store.tables import EpisodeRow, JobRow
from hitl.store.tx import Tx
from hitl.text import brief

EVERY = timedelta(minutes=15)
_DAY = timedelta(days=1)
_EARLIER_DAYS = 7
_REACH = (_EARLIER_DAYS + 1) * _DAY
_ROUND = "firing"
_TITLES = {
    Shift.SILENT: "The gate has stopped firing for {}",
    Shift.HALVED: "The gate's firing rate for {} has halved",
    Shift.DOUBLED: "The gate's firing rate for {} has doubled",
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
    last = rounds.latest(tx, [_ROUND]).get(_ROUND)
    is_due = not last or tx.now - last >= EVERY
    if is_due and _tenants(tx) and rounds.begin(tx, _ROUND, tx.now, after=last):
        jobs.enqueue(tx, jobs.Kind.FIRING, "")


def check(engine: Engine, job: JobRow) -> None:
    with engine.database.snapshot() as tx:
        tenants = _tenants(tx)
    for tenant in tenants:
        with engine.database.snapshot() as tx:
            reading.without_compiling(tx)
            bound = {"tenant": tenant, "since": tx.now - _REACH, "now": tx.now}
            counts = tx.execute(_COUNTS, {**bound, "least": LEAST_CALLS}).all()
        with engine.database.transaction() as tx:
            jobs.check(tx, job)  # So nobody else is opening episodes.
            _review(tx, tenant, counts)
    with engine.database.transaction() as tx:
        jobs.finish(tx, job)


def _tenants(tx: Tx) -> list[str]:
    return reading.tenants(tx, tx.now - _REACH, tx.now, least=LEAST_CALLS)


def _review(tx: Tx, tenant: str, counts: Sequence[sa.Row[Any]]) -> None:
    by_tool = defaultdict(list)
    for row in counts:
        by_tool[row.tool].append(row)
    forgotten = (EpisodeRow.ended_at < tx.now - _REACH) | EpisodeRow.tool.not_in(list(by_tool))
    tx.execute(sa.delete(EpisodeRow).filter_by(tenant=tenant).where(forgotten))
    known = tx.all(sa.select(EpisodeRow).filter_by(tenant=tenant))
    for tool, rows in sorted(by_tool.items()):
        episodes = [each for each in known if each.tool == tool]
        record = _record(rows, episodes, tx.now)
        for each in episodes:
            if not each.ended_at and record.is_over(Shift(each.shift)):
                this = sa.update(EpisodeRow).filter_by(tenant=tenant, tool=tool, shift=each.shift)
                tx.execute(this.filter_by(ended_at=None).values(ended_at=tx.now))
        shift = record.shift()
        if shift and not any(_has_told(each, shift, tx.now) for each in episodes):
            tx.execute(sa.insert(EpisodeRow).values(tenant=tenant, tool=tool, shift=shift))
            title = _TITLES[shift].format(brief(tool, 80))
            raise_alert(tx, tenant, title, _detail(tenant, record, shift))


def _record(rows: Sequence[sa.Row[Any]], episodes: Sequence[EpisodeRow], now: datetime) -> Record:
    def total(chosen: Iterable[sa.Row[Any]]) -> Count:
        return Count.sum(Count(row.fired, row.calls) for row in chosen)

    def is_ordinary(age: int) -> bool:
        """The same day last week always is, so that a weekend's habits are learnt."""
        end = now - age * _DAY
        return age == _EARLIER_DAYS or not any(
            each.began_at - _DAY < end and end - _DAY < (each.ended_at or now) for each in episodes
        )

    digest = max(rows, key=lambda row: row.last_seq).policy_digest
    is_new = not any(row.age and row.policy_digest == digest for row in rows)
    ages = {row.age for row in rows if row.age and is_ordinary(row.age)}
    return Record(
        today=total(row for row in rows if not row.age),
        usual=total(row for row in rows if row.age),
        ordinary_days=[total(row for row in rows if row.age == age) for age in ages],
        latest=total(row for row in rows if not row.age and row.policy_digest == digest),
        before_deploy=total(row for row in rows if row.policy_digest != digest) if is_new else None,
    )


def _has_told(episode: EpisodeRow, shift: Shift, now: datetime) -> bool:
    if (episode.shift, shift) == (Shift.SILENT, Shift.HALVED):
        # A silence weighs on the day's rate for a day after it ends.
        return not episode.ended_at or now - episode.ended_at < _DAY
    return episode.shift == shift and not episode.ended_at


def _detail(tenant: str, record: Record, shift: Shift) -> str:
    def told(count: Count) -> str:
        return f"{count.fired:,} of {count.calls:,} calls ({percent(count.fired, count.calls)})"

    if record.before_deploy and record.deploy_silenced_it:
        figures = f"{told(record.latest)} since the policy changed, against "
        figures += f"{told(record.before_deploy)} before"
    else:
        figures = f"{told(record.today)} in the last 24 hours, against "
        figures += f"{told(record.usual)} in the {_EARLIER_DAYS} days before"
    risk = "" if shift is Shift.DOUBLED else " Calls that need approval may be running without it."
    return (
        f"It fired on {figures}.{risk} Look for a change to the policy, the tool or the agent, "
        f"and see `hitl report --tenant {tenant}`."
    )
