"""What the weekly summary and the firing alarm remember.

JOINED: What `/metrics` reads in place of the history.
"""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.store.tables.base import Flag, Row, Timestamp


class RoundRow(Row):
    """When a recurring piece of work last fell due."""

    __tablename__ = "rounds"

    name: Mapped[str] = mapped_column(primary_key=True)
    due_at: Mapped[datetime]


class SummaryRow(Row):
    """A week's summary on its way. It is deleted once it has gone."""

    __tablename__ = "summaries"

    summary_id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    audience: Mapped[str] = mapped_column(comment="A group.")
    since: Mapped[datetime]
    until: Mapped[datetime]
    timezone: Mapped[str]
    wording: Mapped[dict[str, Any] | None]
    mailed: Mapped[Flag]
    posting: Mapped[Flag] = mapped_column(comment="Slack may have it, and has not answered.")


class EpisodeRow(Row):
    """A stretch of time in which a tool's firing rate was out of line."""

    __tablename__ = "episodes"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    tool: Mapped[str] = mapped_column(primary_key=True)
    shift: Mapped[str] = mapped_column(primary_key=True)
    began_at: Mapped[Timestamp] = mapped_column(primary_key=True)
    ended_at: Mapped[datetime | None]


class TallyRow(Row):
    """A running total of audit events. Only beat writes it."""

    __tablename__ = "tallies"

    name: Mapped[str] = mapped_column(primary_key=True)
    labels: Mapped[list[str]] = mapped_column(primary_key=True)
    value: Mapped[float] = mapped_column(sa.Double)


class UncountedRow(Row):
    """A span of audit `seq` that is not in the tallies: all that is to come, or a gap."""

    __tablename__ = "uncounted"

    first: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True, autoincrement=False)
    last: Mapped[int] = mapped_column(sa.BigInteger)
    noticed_at: Mapped[Timestamp]


class LastSweepRow(Row):
    """One row. Unlike a heartbeat, it stays when beat stops."""

    __tablename__ = "last_sweep"

    swept_at: Mapped[Timestamp] = mapped_column(primary_key=True)
