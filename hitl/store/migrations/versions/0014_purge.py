"""Workflows whose contents were erased, and the events of one call."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("workflows", sa.Column("purged_at", sa.DateTime(timezone=True)), schema="hitl")
    erasing: sa.Column[bool] = sa.Column(
        "erasing",
        sa.Boolean(),
        server_default=sa.false(),
        nullable=False,
        comment="Its purge has begun, and has yet to finish.",
    )
    op.add_column("workflows", erasing, schema="hitl")
    op.create_index(
        "workflows_purgeable",
        "workflows",
        ["key"],
        schema="hitl",
        postgresql_where=sa.text(
            "status IN ('COMPLETED', 'FAILED', 'CANCELLED') AND (purged_at IS NULL OR erasing)"
        ),
    )
    op.add_column("deliveries", sa.Column("workflow_key", sa.BigInteger()), schema="hitl")
    op.create_index(
        op.f("audit_events_call_id_idx"),
        "audit_events",
        ["call_id"],
        schema="hitl",
        postgresql_where=sa.text("call_id IS NOT NULL"),
    )
