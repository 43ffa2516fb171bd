"""The weekly summary: beat makes its job, and a worker words it before a channel sends it."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from hitl import jobs
from hitl.channels import summaries
from hitl.engine import Engine
from hitl.policy import Policies
from hitl.reports import formats, periodic, queries
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store.ids import new_id
from hitl.store.tables import JobRow, SummaryRow
from hitl.store.transaction import Tx

# After a change of day or time, the next one comes this long after the last, and covers the gap.
_SOONEST, _LATEST = timedelta(days=6), timedelta(days=13, hours=2)
_MOST_AT_ONCE = 100


def schedule(tx: Tx, policies: Policies) -> None:
    """After downtime, only the latest week is sent."""
    weeks = {f"summary {week['tenant']}": week for week in _last_weeks(tx, policies)}
    last = periodic.last_runs(tx, weeks) if weeks else {}
    due = [
        name for name in weeks if name not in last or weeks[name]["until"] - last[name] >= _SOONEST
    ]
    for name in sorted(due)[:_MOST_AT_ONCE]:
        week, summary_id = weeks[name], new_id("sum")
        if periodic.claim_run(tx, name, week["until"], after=last.get(name)):
            if name in last and week["until"] - last[name] <= _LATEST:
                week["since"] = last[name]
            tx.execute(sa.insert(SummaryRow).values(summary_id=summary_id, **week))
            jobs.enqueue(tx, summaries.JOB_KIND, summary_id)


def write_summary(engine: Engine, job: JobRow) -> None:
    """Once, so that everybody is told the same."""
    with engine.database.snapshot() as tx:
        week = tx.one(sa.select(SummaryRow).filter_by(summary_id=job.key))
        if week.wording:
            return
        choices = engine.policies.for_tenant(week.tenant).rejection_reasons
        zone = ZoneInfo(week.timezone)
        report = queries.build_report(
            tx, week.tenant, week.since, week.until, choices=choices, zone=zone
        )
    with engine.database.transaction() as tx:
        jobs.check(tx, job)
        this = sa.update(SummaryRow).filter_by(summary_id=job.key)
        tx.execute(this.values(wording=formats.summary(report)))


def _last_weeks(tx: Tx, policies: Policies) -> Iterator[dict[str, Any]]:
    for tenant, policy in policies.all().items():
        if not (wanted := policy.spec.weekly_summary):
            continue
        calendar = policy.spec.calendar
        zone = wanted.timezone or (calendar.timezone if calendar else "UTC")
        since, until = wanted.last_week(tx.now, ZoneInfo(zone))
        week = {"audience": wanted.group, "since": since, "until": until, "timezone": zone}
        for each in (
            [tenant] if tenant else queries.active_tenants(tx, since, until) or [DEFAULT_TENANT]
        ):
            yield {"tenant": each, **week}
