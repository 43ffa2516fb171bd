"""What `/metrics` reads in place of the history."""

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from hitl.store.tables.base import Row, Stamp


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
    noticed_at: Mapped[Stamp]


class LastSweepRow(Row):
    """One row. Unlike a heartbeat, it stays when beat stops."""

    __tablename__ = "last_sweep"

    swept_at: Mapped[Stamp] = mapped_column(primary_key=True)
