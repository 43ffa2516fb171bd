"""Slack's cards and their pacing."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "slack_posts",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column("review_id", sa.Text(), nullable=False),
        sa.Column(
            "address", sa.Text(), nullable=False, comment="The channel, as the policy names it."
        ),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("ts", sa.Text(), nullable=True, comment="Null until Slack confirms the post."),
        sa.Column(
            "shown", sa.Text(), nullable=True, comment="The digest of what it is known to say."
        ),
        sa.Column(
            "repeated",
            sa.Boolean(),
            server_default=sa.false(),
            nullable=False,
            comment="It follows a post that was not confirmed.",
        ),
        sa.Column("reminded", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name=op.f("slack_posts_pkey")),
        sa.UniqueConstraint(
            "review_id",
            "channel",
            "ts",
            name=op.f("slack_posts_review_id_channel_ts_key"),
            postgresql_nulls_not_distinct=True,
        ),
        schema="hitl",
    )
    op.create_table(
        "slack_lanes",
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("free_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("lane", name=op.f("slack_lanes_pkey")),
        schema="hitl",
    )
