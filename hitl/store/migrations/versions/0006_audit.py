"""The audit trail, which refuses changes from its owner too."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "audit_events",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column(
            "at", sa.DateTime(timezone=True), server_default=sa.text("hitl.now()"), nullable=False
        ),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("via", sa.String(32), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=True),
        sa.Column("call_id", sa.Text(), nullable=True),
        sa.Column("approval_id", sa.Text(), nullable=True),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("data", sa.JSON(), nullable=False),
        sa.Column("values_digest", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("seq", name=op.f("audit_events_pkey")),
        schema="hitl",
    )
    op.create_index(
        op.f("audit_events_approval_id_idx"),
        "audit_events",
        ["approval_id"],
        unique=False,
        schema="hitl",
        postgresql_where=sa.text("approval_id IS NOT NULL"),
    )
    op.create_index(
        op.f("audit_events_tenant_workflow_id_seq_idx"),
        "audit_events",
        ["tenant", "workflow_id", "seq"],
        unique=False,
        schema="hitl",
    )
    op.create_table(
        "audit_values",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("salt", sa.LargeBinary(), nullable=False),
        sa.Column("content", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("audit_values_pkey")),
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("audit_events_via_check"),
        "audit_events",
        "via IN ('API', 'SLACK', 'WEB', 'EMAIL', 'CLI', 'SYSTEM')",
        schema="hitl",
    )
    op.execute("""
        CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON hitl.audit_events
        FOR EACH STATEMENT EXECUTE FUNCTION hitl.refuse_change()
    """)
