"""Model turns that go through the Message Batches API, and the span that a trace hangs from."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "batched_turns",
        sa.Column("workflow_key", sa.BigInteger(), nullable=False),
        sa.Column("custom_id", sa.Text(), nullable=False, comment="New for each try."),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("packed_request", sa.LargeBinary(), nullable=False),
        sa.Column(
            "size", sa.Integer(), nullable=False, comment="Of the request, in bytes of JSON."
        ),
        sa.Column(
            "queued_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("hitl.now()"),
            nullable=False,
        ),
        sa.Column("batch_id", sa.Text()),
        sa.Column("submitted_at", sa.DateTime(timezone=True)),
        sa.Column("packed_outcome", sa.LargeBinary()),
        sa.ForeignKeyConstraint(
            ["workflow_key"], ["hitl.workflows.key"], name=op.f("batched_turns_workflow_key_fkey")
        ),
        sa.PrimaryKeyConstraint("workflow_key", name=op.f("batched_turns_pkey")),
        sa.UniqueConstraint("custom_id", name=op.f("batched_turns_custom_id_key")),
        schema="hitl",
    )
    op.create_index(
        op.f("batched_turns_batch_id_idx"), "batched_turns", ["batch_id"], schema="hitl"
    )
    op.create_index(
        op.f("batched_turns_queued_at_idx"),
        "batched_turns",
        ["queued_at"],
        schema="hitl",
        postgresql_where=sa.text("batch_id IS NULL AND packed_outcome IS NULL"),
    )
    parent = sa.Column("traceparent", sa.Text(), comment="Of its first span, if that was traced.")
    op.add_column("workflows", parent, schema="hitl")
