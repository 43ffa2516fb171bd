"""Approvals, resolutions and their answers."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "clicks",
        sa.Column("click_id", sa.Text(), nullable=False, comment="The same for every copy."),
        sa.Column("review_id", sa.Text(), nullable=False),
        sa.Column("payload", sa.JSON(), nullable=False),
        sa.Column(
            "received_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.Column("handled_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "refusal", sa.Text(), nullable=True, comment="Why it did not count, to tell its sender."
        ),
        sa.PrimaryKeyConstraint("click_id", name=op.f("clicks_pkey")),
        schema="hitl",
    )
    op.create_index(
        op.f("clicks_handled_at_idx"), "clicks", ["handled_at"], unique=False, schema="hitl"
    )
    op.create_index(
        op.f("clicks_review_id_idx"),
        "clicks",
        ["review_id"],
        unique=False,
        schema="hitl",
        postgresql_where=sa.text("handled_at IS NULL"),
    )
    op.create_table(
        "approvals",
        sa.Column("review_id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("risk_tier", sa.String(32), nullable=False),
        sa.Column("rules", sa.JSON(), nullable=False),
        sa.Column("policy_digest", sa.Text(), nullable=False),
        sa.Column(
            "deciders", sa.ARRAY(sa.Text()), nullable=False, comment="The groups that may vote now."
        ),
        sa.Column("requested_by", sa.Text(), nullable=True),
        sa.Column(
            "follows", sa.Text(), nullable=True, comment="The edited or rejected approval before."
        ),
        sa.Column("warning", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("start_within", sa.Interval(), nullable=False),
        sa.Column("clicks_awaited_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("workflow_key", sa.BigInteger(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("requirements", sa.JSON(), nullable=False),
        sa.Column(
            "remind_at",
            sa.DateTime(timezone=True),
            nullable=True,
            comment="Null once done or overtaken.",
        ),
        sa.Column(
            "escalate_at", sa.DateTime(timezone=True), nullable=True, comment="Null once done."
        ),
        sa.Column("escalated", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("delivery_error", sa.Text(), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.Column("closed_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint(
            "(status = 'PENDING') = (closed_at IS NULL)", name=op.f("approvals_closed_at_check")
        ),
        sa.ForeignKeyConstraint(
            ["call_id"], ["hitl.calls.call_id"], name=op.f("approvals_call_id_fkey")
        ),
        sa.ForeignKeyConstraint(
            ["workflow_key"], ["hitl.workflows.key"], name=op.f("approvals_workflow_key_fkey")
        ),
        sa.PrimaryKeyConstraint("review_id", name=op.f("approvals_pkey")),
        schema="hitl",
    )
    op.create_index(
        "approvals_one_pending",
        "approvals",
        ["call_id"],
        unique=True,
        schema="hitl",
        postgresql_where=sa.text("status = 'PENDING'"),
    )
    op.create_index(
        op.f("approvals_tenant_seq_idx"),
        "approvals",
        ["tenant", "seq"],
        unique=False,
        schema="hitl",
    )
    op.create_index(
        op.f("approvals_tenant_status_seq_idx"),
        "approvals",
        ["tenant", "status", "seq"],
        unique=False,
        schema="hitl",
    )
    op.create_index(
        op.f("approvals_workflow_key_idx"),
        "approvals",
        ["workflow_key"],
        unique=False,
        schema="hitl",
    )
    op.create_table(
        "resolutions",
        sa.Column("review_id", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("outcome", sa.String(32), nullable=True),
        sa.Column("resolver", sa.Text(), nullable=True),
        sa.Column("via", sa.String(32), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("takes_effect_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "overtaken_by", sa.Text(), nullable=True, comment="What closed it, if no answer did."
        ),
        sa.Column("workflow_key", sa.BigInteger(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("requirements", sa.JSON(), nullable=False),
        sa.Column(
            "remind_at",
            sa.DateTime(timezone=True),
            nullable=True,
            comment="Null once done or overtaken.",
        ),
        sa.Column(
            "escalate_at", sa.DateTime(timezone=True), nullable=True, comment="Null once done."
        ),
        sa.Column("escalated", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("delivery_error", sa.Text(), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.Column("closed_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint(
            "(outcome IS NULL) = (takes_effect_at IS NULL)",
            name=op.f("resolutions_takes_effect_at_check"),
        ),
        sa.ForeignKeyConstraint(
            ["call_id"], ["hitl.calls.call_id"], name=op.f("resolutions_call_id_fkey")
        ),
        sa.ForeignKeyConstraint(
            ["workflow_key"], ["hitl.workflows.key"], name=op.f("resolutions_workflow_key_fkey")
        ),
        sa.PrimaryKeyConstraint("review_id", name=op.f("resolutions_pkey")),
        schema="hitl",
    )
    op.create_index(
        op.f("resolutions_call_id_idx"), "resolutions", ["call_id"], unique=False, schema="hitl"
    )
    op.create_index(
        "resolutions_one_open",
        "resolutions",
        ["call_id"],
        unique=True,
        schema="hitl",
        postgresql_where=sa.text("closed_at IS NULL"),
    )
    op.create_table(
        "decisions",
        sa.Column("approval_id", sa.Text(), nullable=False),
        sa.Column("approver", sa.Text(), nullable=False),
        sa.Column("decision", sa.String(32), nullable=False),
        sa.Column("via", sa.String(32), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("do_not_retry", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("decided_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["approval_id"], ["hitl.approvals.review_id"], name=op.f("decisions_approval_id_fkey")
        ),
        sa.PrimaryKeyConstraint("approval_id", "approver", name=op.f("decisions_pkey")),
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("approvals_approvalstatus_check"),
        "approvals",
        "status IN ('PENDING', 'APPROVED', 'REJECTED', 'EXPIRED', 'CANCELLED', 'SUPERSEDED')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("approvals_risktier_check"),
        "approvals",
        "risk_tier IN ('LOW', 'MEDIUM', 'HIGH', 'CRITICAL')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("decisions_vote_check"),
        "decisions",
        "decision IN ('APPROVED', 'REJECTED', 'EDITED')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("decisions_via_check"),
        "decisions",
        "via IN ('API', 'SLACK', 'WEB', 'EMAIL', 'CLI', 'SYSTEM')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("resolutions_finding_check"),
        "resolutions",
        "outcome IN ('SUCCEEDED', 'FAILED', 'RETRY')",
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("resolutions_via_check"),
        "resolutions",
        "via IN ('API', 'SLACK', 'WEB', 'EMAIL', 'CLI', 'SYSTEM')",
        schema="hitl",
    )
