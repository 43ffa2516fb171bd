"""Reads one tenant's report for one period."""

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any

import sqlalchemy as sa

from hitl.errors import InvalidInput
from hitl.reports import queries
from hitl.reports.model import Report
from hitl.store.tx import Tx

LONGEST_PERIOD = timedelta(days=366)
MOST_TOOLS = 100
MOST_REASONS = 10
# A rule is a rubber stamp if, of so many requests, this share was approved unedited so quickly.
STAMP_REQUESTS, STAMP_PERCENT, STAMP_SECONDS = 20, 95, 30


def read(
    tx: Tx,
    tenant: str,
    since: datetime,
    until: datetime,
    *,
    choices: Sequence[str],
    zone: tzinfo = UTC,
) -> Report:
    """`tx` should be a snapshot. `choices` are the policy's rejection reasons."""
    if since >= until:
        raise InvalidInput("The period must start before it ends.")
    if until - since > LONGEST_PERIOD:
        raise InvalidInput(f"A report covers at most {LONGEST_PERIOD.days} days. Ask for fewer.")
    period = {"tenant": tenant, "since": since, "until": until}

    def rows(query: sa.TextClause, **more: Any) -> list[dict[str, Any]]:
        return [dict(row) for row in tx.execute(query, period | more).mappings()]

    without_compiling(tx)
    totals, *tools = rows(queries.TALLIES, most=MOST_TOOLS)
    first, last = (each.astimezone(zone).date() for each in (since, until - timedelta.resolution))
    dates = [first + timedelta(days=n) for n in range((last - first).days + 1)]
    midnights = [datetime.combine(each, time(), zone) for each in dates]
    counted = {row["number"]: row for row in rows(queries.DAYS, midnights=midnights)}
    nothing = {"judged": 0, "fired": 0, "shadowed": 0}
    stamp = {"least": STAMP_REQUESTS, "percent": STAMP_PERCENT, "quick": STAMP_SECONDS}
    return Report.model_validate(
        period
        | {
            "timezone": str(zone),
            "totals": totals,
            "tools": tools,
            "tools_left_out": totals["tools"] - len(tools),
            "days": [{"day": day, **counted.get(n, nothing)} for n, day in enumerate(dates)],
            "approvers": rows(queries.APPROVERS),
            "rejection_reasons": rows(queries.REASONS, choices=list(choices), most=MOST_REASONS),
            "shadow_rules": rows(queries.SHADOW_RULES),
            "rubber_stamps": rows(queries.RUBBER_STAMPS, **stamp),
        }
    )


def tenants(tx: Tx, since: datetime, until: datetime, *, least: int = 1) -> list[str]:
    """Those that made at least so many calls."""
    bound = {"since": since, "until": until, "least": least}
    return list(tx.execute(queries.TENANTS, bound).scalars())


def without_compiling(tx: Tx) -> None:
    """PostgreSQL would take longer to compile these queries than to run them."""
    tx.execute(sa.text("SET LOCAL jit = off"))
