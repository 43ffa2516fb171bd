"""The tables behind the weekly summary, the firing-rate alert and `/metrics`."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.store.tables.base import Flag, Row, Timestamp


class PeriodicRunRow(Row):
    """Records when a periodic task last fell due, so that only one beat process starts each run."""

    __tablename__ = "rounds"

    name: Mapped[str] = mapped_column(primary_key=True)
    due_at: Mapped[datetime]


class SummaryRow(Row):
    """A weekly summary that waits to be sent. The row is deleted once it has been sent."""

    __tablename__ = "summaries"

    summary_id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    audience: Mapped[str]
    """The name of the group that receives the summary."""
    since: Mapped[datetime]
    until: Mapped[datetime]
    timezone: Mapped[str]
    wording: Mapped[dict[str, Any] | None]
    """The summary's text. It is written once, so that every channel sends the same."""
    mailed: Mapped[Flag]
    posting: Mapped[Flag]
    """Whether a post to Slack was begun and not confirmed, so Slack may already have it."""


class RateAnomalyRow(Row):
    """A period in which the share of a tool's calls that the policy stopped was unusual."""

    __tablename__ = "episodes"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    tool: Mapped[str] = mapped_column(primary_key=True)
    shift: Mapped[str] = mapped_column(primary_key=True)
    """How the share of calls that the policy stops changed: `silent`, `halved` or `doubled`."""
    began_at: Mapped[Timestamp] = mapped_column(primary_key=True)
    ended_at: Mapped[datetime | None]


class MetricTotalRow(Row):
    """The running total of one metric series, which beat computes from the audit events."""

    __tablename__ = "tallies"

    name: Mapped[str] = mapped_column(primary_key=True)
    labels: Mapped[list[str]] = mapped_column(primary_key=True)
    value: Mapped[float] = mapped_column(sa.Double)


class UncountedRangeRow(Row):
    """A range of audit `seq` values that the metric totals do not include yet.

    It is either past the last counted event, or a gap that an open transaction may still fill.
    """

    __tablename__ = "uncounted"

    first: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True, autoincrement=False)
    last: Mapped[int] = mapped_column(sa.BigInteger)
    noticed_at: Mapped[Timestamp]


class LastSweepRow(Row):
    """One row with the time of the last sweep. Unlike a heartbeat, it stays when beat stops."""

    __tablename__ = "last_sweep"

    swept_at: Mapped[Timestamp] = mapped_column(primary_key=True)
