"""Calls, their shares of totals, and holds."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "holds",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=True),
        sa.Column("tool", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("placed_by", sa.Text(), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("seq", name=op.f("holds_pkey")),
        sa.UniqueConstraint(
            "tenant", "tool", name=op.f("holds_tenant_tool_key"), postgresql_nulls_not_distinct=True
        ),
        schema="hitl",
    )
    op.create_table(
        "calls",
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column("workflow_key", sa.BigInteger(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column(
            "checkpoint_id", sa.Integer(), nullable=False, comment="Of the reply that asked for it."
        ),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("tool_use_id", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("edits", sa.Integer(), server_default="0", nullable=False),
        sa.Column("risk_tier", sa.String(32), nullable=False),
        sa.Column("idempotent", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=False),
        sa.Column("reasoning", sa.Text(), nullable=False),
        sa.Column(
            "latest_message", sa.Text(), nullable=True, comment="The workflow's, when it was made."
        ),
        sa.Column("policy_digest", sa.Text(), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("approval_id", sa.Text(), nullable=True, comment="The latest."),
        sa.Column("resolution_id", sa.Text(), nullable=True, comment="Of the present attempt."),
        sa.Column("start_by", sa.DateTime(timezone=True), nullable=True),
        sa.Column("attempt", sa.Integer(), server_default="0", nullable=False),
        sa.Column(
            "reported_attempt",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="The last that a worker reported.",
        ),
        sa.Column(
            "retries",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="Attempts in a row that left no result.",
        ),
        sa.Column("deadline", sa.DateTime(timezone=True), nullable=True),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("reason_code", sa.String(32), nullable=True),
        sa.Column("traceback", sa.Text(), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.CheckConstraint(
            "(status = 'SKIPPED') = (reason_code IS NOT NULL)", name=op.f("calls_reason_code_check")
        ),
        sa.CheckConstraint(
            "status IN ('WAITING', 'READY', 'SKIPPED') OR (attempt > 0 AND deadline IS NOT NULL)",
            name=op.f("calls_attempt_check"),
        ),
        sa.ForeignKeyConstraint(
            ["workflow_key"], ["hitl.workflows.key"], name=op.f("calls_workflow_key_fkey")
        ),
        sa.PrimaryKeyConstraint("call_id", name=op.f("calls_pkey")),
        sa.UniqueConstraint(
            "workflow_key",
            "checkpoint_id",
            "position",
            name=op.f("calls_workflow_key_checkpoint_id_position_key"),
        ),
        schema="hitl",
    )
    op.create_index(
        "calls_one_started",
        "calls",
        ["workflow_key"],
        unique=True,
        schema="hitl",
        postgresql_where=sa.text("status = 'STARTED'"),
    )
    op.create_index(
        op.f("calls_tenant_deadline_idx"), "calls", ["tenant", "deadline"], schema="hitl"
    )
    op.create_index(
        op.f("calls_tenant_created_at_idx"),
        "calls",
        ["tenant", "created_at"],
        unique=False,
        schema="hitl",
    )
    op.create_index(
        op.f("calls_tenant_seq_idx"), "calls", ["tenant", "seq"], unique=False, schema="hitl"
    )
    op.create_index(
        op.f("calls_tenant_status_seq_idx"),
        "calls",
        ["tenant", "status", "seq"],
        unique=False,
        schema="hitl",
    )
    op.create_table(
        "shares",
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("edits", sa.Integer(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.ForeignKeyConstraint(
            ["call_id"], ["hitl.calls.call_id"], name=op.f("shares_call_id_fkey")
        ),
        sa.PrimaryKeyConstraint("call_id", "edits", "fingerprint", name=op.f("shares_pkey")),
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("calls_risktier_check"),
        "calls",
        "risk_tier IN ('LOW', 'MEDIUM', 'HIGH', 'CRITICAL')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("calls_callstatus_check"),
        "calls",
        "status IN ('WAITING', 'READY', 'STARTED', 'SUCCEEDED', 'FAILED', 'UNKNOWN', 'SKIPPED')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("calls_reasoncode_check"),
        "calls",
        "reason_code IN ('REJECTED', 'EXPIRED', 'DENIED', 'REVOKED', 'SIBLING', "
        "'CANCELLED', 'INVALID')",
        schema="hitl",
    )
