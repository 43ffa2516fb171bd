"""Workflows and their history."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "pins",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("agent", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pins_pkey")),
        schema="hitl",
    )
    op.create_table(
        "workflows",
        sa.Column("key", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("awaits", sa.String(32), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("pin_digest", sa.Text(), nullable=False),
        sa.Column("start_digest", sa.Text(), nullable=False),
        sa.Column("requested_by", sa.Text(), nullable=True),
        sa.Column("labels", sa.JSON(), nullable=False, comment="The caller's `metadata`."),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column(
            "request", sa.Text(), nullable=False, comment="The start of the first user message."
        ),
        sa.Column(
            "latest_message", sa.Text(), nullable=True, comment="The start of the last, if another."
        ),
        sa.Column("output", sa.JSON(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column(
            "distrust", sa.Text(), nullable=True, comment="Why every call above LOW must ask."
        ),
        sa.Column("checkpoint_id", sa.Integer(), server_default="0", nullable=False),
        sa.Column(
            "input_checkpoint_id",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="As of the last user message.",
        ),
        sa.Column("queued_inputs", sa.Integer(), server_default="0", nullable=False),
        sa.Column(
            "turns",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="Replies since the last message or retry.",
        ),
        sa.Column(
            "repeats",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="Discarded replies in a row.",
        ),
        sa.Column("input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column(
            "forgiven_tokens",
            sa.BigInteger(),
            server_default="0",
            nullable=False,
            comment="As of the last retry.",
        ),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.CheckConstraint(
            "(status = 'FAILED') = (error IS NOT NULL)", name=op.f("workflows_error_check")
        ),
        sa.ForeignKeyConstraint(
            ["pin_digest"], ["hitl.pins.digest"], name=op.f("workflows_pin_digest_fkey")
        ),
        sa.PrimaryKeyConstraint("key", name=op.f("workflows_pkey")),
        sa.UniqueConstraint("tenant", "workflow_id", name=op.f("workflows_tenant_workflow_id_key")),
        schema="hitl",
    )
    op.create_index(
        op.f("workflows_tenant_key_idx"),
        "workflows",
        ["tenant", "key"],
        unique=False,
        schema="hitl",
    )
    op.create_index(
        op.f("workflows_tenant_status_key_idx"),
        "workflows",
        ["tenant", "status", "key"],
        unique=False,
        schema="hitl",
    )
    op.create_table(
        "checkpoints",
        sa.Column("workflow_key", sa.BigInteger(), nullable=False),
        sa.Column("checkpoint_id", sa.Integer(), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("message_count", sa.Integer(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["workflow_key"], ["hitl.workflows.key"], name=op.f("checkpoints_workflow_key_fkey")
        ),
        sa.PrimaryKeyConstraint("workflow_key", "checkpoint_id", name=op.f("checkpoints_pkey")),
        schema="hitl",
    )
    op.create_table(
        "inputs",
        sa.Column("workflow_key", sa.BigInteger(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column("text", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(
            ["workflow_key"], ["hitl.workflows.key"], name=op.f("inputs_workflow_key_fkey")
        ),
        sa.PrimaryKeyConstraint("workflow_key", "seq", name=op.f("inputs_pkey")),
        schema="hitl",
    )
    op.create_table(
        "messages",
        sa.Column("workflow_key", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("packed", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["workflow_key"], ["hitl.workflows.key"], name=op.f("messages_workflow_key_fkey")
        ),
        sa.PrimaryKeyConstraint("workflow_key", "position", name=op.f("messages_pkey")),
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("workflows_workflowstatus_check"),
        "workflows",
        "status IN ('RUNNING', 'PAUSED_FOR_APPROVAL', 'PAUSED_FOR_RESOLUTION', "
        "'COMPLETED', 'FAILED', 'CANCELLED')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("workflows_awaits_check"),
        "workflows",
        "awaits IN ('REPLY', 'CONTINUATION', 'RESULTS', 'INPUT')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("checkpoints_workflowstatus_check"),
        "checkpoints",
        "status IN ('RUNNING', 'PAUSED_FOR_APPROVAL', 'PAUSED_FOR_RESOLUTION', "
        "'COMPLETED', 'FAILED', 'CANCELLED')",
        schema="hitl",
    )
