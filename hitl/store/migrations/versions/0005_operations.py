"""Jobs, tokens, on-call rotations, alerts and heartbeats."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("alert_id", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False, comment="Of the latest occurrence."),
        sa.Column("untold", sa.Integer(), nullable=False),
        sa.Column("told_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("alert_id", name=op.f("alerts_pkey")),
        schema="hitl",
    )
    op.create_table(
        "heartbeats",
        sa.Column("process", sa.Text(), nullable=False),
        sa.Column("duty", sa.Text(), nullable=False, comment="A queue, `web` or `sweep`."),
        sa.Column("policy_digest", sa.Text(), nullable=False),
        sa.Column("policy_problems", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("process", "duty", name=op.f("heartbeats_pkey")),
        schema="hitl",
    )
    op.create_table(
        "jobs",
        sa.Column("job_id", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False, comment="What it is about. Equal jobs merge."),
        sa.Column("tenant", sa.Text(), comment="With none, it never waits behind others."),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column(
            "ring_at",
            sa.DateTime(timezone=True),
            nullable=False,
            comment="When the sweep should publish it.",
        ),
        sa.Column(
            "rings",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="Sweeps that published it to no effect.",
        ),
        sa.Column("leased_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "fence",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="Goes up with each claim.",
        ),
        sa.Column(
            "again",
            sa.Boolean(),
            server_default=sa.false(),
            nullable=False,
            comment="It was asked for anew while it ran.",
        ),
        sa.Column(
            "delays",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="Times that another service made it wait.",
        ),
        sa.Column(
            "failures",
            sa.Integer(),
            server_default="0",
            nullable=False,
            comment="Times that it raised or lost its worker.",
        ),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("failed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("job_id", name=op.f("jobs_pkey")),
        sa.UniqueConstraint("kind", "key", name=op.f("jobs_kind_key_key")),
        schema="hitl",
    )
    op.create_index(
        op.f("jobs_kind_ring_at_idx"),
        "jobs",
        ["kind", "ring_at"],
        unique=False,
        schema="hitl",
        postgresql_where=sa.text("failed_at IS NULL"),
    )
    op.create_index(
        "jobs_waiting",
        "jobs",
        ["tenant", "kind", "due_at"],
        schema="hitl",
        postgresql_where=sa.text("failed_at IS NULL AND leased_until IS NULL"),
    )
    op.create_index(
        "jobs_one_advancing",
        "jobs",
        ["key"],
        unique=True,
        schema="hitl",
        postgresql_where=sa.text("kind IN ('ask_model', 'run_call')"),
    )
    op.create_table(
        "rotations",
        sa.Column("source_digest", sa.Text(), nullable=False, comment="A feed URL is a secret."),
        sa.Column("shifts", sa.JSON(), nullable=False),
        sa.Column("read_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("tried_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("source_digest", name=op.f("rotations_pkey")),
        schema="hitl",
    )
    op.create_table(
        "tokens",
        sa.Column("token_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("role", sa.String(32), nullable=False),
        sa.Column("email", sa.Text(), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint(
            "role <> 'REVIEWER' OR email IS NOT NULL", name=op.f("tokens_email_check")
        ),
        sa.PrimaryKeyConstraint("token_id", name=op.f("tokens_pkey")),
        sa.UniqueConstraint("digest", name=op.f("tokens_digest_key")),
        schema="hitl",
    )
    op.create_check_constraint(
        op.f("tokens_role_check"), "tokens", "role IN ('AGENT', 'REVIEWER', 'ADMIN')", schema="hitl"
    )
