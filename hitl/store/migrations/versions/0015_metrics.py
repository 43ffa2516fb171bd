"""What /metrics reads."""

from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "tallies",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("labels", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", "labels", name=op.f("tallies_pkey")),
        schema="hitl",
    )
    op.create_table(
        "uncounted",
        sa.Column("first", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("last", sa.BigInteger(), nullable=False),
        _stamp("noticed_at"),
        sa.PrimaryKeyConstraint("first", name=op.f("uncounted_pkey")),
        schema="hitl",
    )
    op.execute(f"INSERT INTO hitl.uncounted (first, last) VALUES (1, {2**63 - 1})")
    op.create_table(
        "last_sweep",
        _stamp("swept_at"),
        sa.PrimaryKeyConstraint("swept_at", name=op.f("last_sweep_pkey")),
        schema="hitl",
    )
    op.execute("INSERT INTO hitl.last_sweep DEFAULT VALUES")
    for name, table, column, condition in (
        ("jobs_due", "jobs", "due_at", "failed_at IS NULL"),
        ("jobs_failed", "jobs", "failed_at", "failed_at IS NOT NULL"),
        ("calls_unknown", "calls", "seq", "status = 'UNKNOWN'"),
    ):
        op.create_index(name, table, [column], schema="hitl", postgresql_where=sa.text(condition))


def _stamp(name: str) -> sa.Column[datetime]:
    now = sa.text("hitl.now()")
    return sa.Column(name, sa.DateTime(timezone=True), server_default=now, nullable=False)
