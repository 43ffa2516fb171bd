"""Schedules each tenant's weekly summary, and writes the text that the channels then send."""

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

# If the policy changes the day or time, the next summary covers a period between these lengths.
_MIN_GAP, _MAX_GAP = timedelta(days=6), timedelta(days=13, hours=2)
_MAX_PER_SWEEP = 100


def schedule(tx: Tx, policies: Policies) -> None:
    """Enqueues the summaries that are due. After downtime, only the latest week is sent."""
    weeks = {f"summary {week['tenant']}": week for week in _last_weeks(tx, policies)}
    last = periodic.last_runs(tx, weeks) if weeks else {}
    due = [
        name for name in weeks if name not in last or weeks[name]["until"] - last[name] >= _MIN_GAP
    ]
    for name in sorted(due)[:_MAX_PER_SWEEP]:
        week, summary_id = weeks[name], new_id("sum")
        if periodic.claim_run(tx, name, week["until"], after=last.get(name)):
            if name in last and week["until"] - last[name] <= _MAX_GAP:
                week["since"] = last[name]
            tx.execute(sa.insert(SummaryRow).values(summary_id=summary_id, **week))
            jobs.enqueue(tx, summaries.JOB_KIND, summary_id)


def write_summary(engine: Engine, job: JobRow) -> None:
    """Writes and stores a summary's text only once, so every recipient gets the same figures."""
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
        update = sa.update(SummaryRow).filter_by(summary_id=job.key)
        tx.execute(update.values(wording=formats.summary(report)))


def _last_weeks(tx: Tx, policies: Policies) -> Iterator[dict[str, Any]]:
    """Yields the `SummaryRow` columns for each tenant's last full week."""
    for tenant, policy in policies.all().items():
        if not (spec := policy.spec.weekly_summary):
            continue
        calendar = policy.spec.calendar
        zone = spec.timezone or (calendar.timezone if calendar else "UTC")
        since, until = spec.last_week(tx.now, ZoneInfo(zone))
        week = {"audience": spec.group, "since": since, "until": until, "timezone": zone}
        tenants = [tenant] if tenant else queries.active_tenants(tx, since, until)
        yield from ({"tenant": name, **week} for name in tenants or [DEFAULT_TENANT])
