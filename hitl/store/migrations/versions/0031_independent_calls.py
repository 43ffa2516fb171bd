"""Adds drafts of edits, and marks the calls that do not wait for the rest of their turn."""

import sqlalchemy as sa
from alembic import op

revision = "0031"
down_revision = "0030"


def upgrade() -> None:
    op.add_column(
        "calls",
        sa.Column("independent", sa.Boolean(), server_default=sa.false(), nullable=False),
        schema="hitl",
    )
    op.create_table(
        "edit_drafts",
        sa.Column("draft_id", sa.Text(), nullable=False),
        sa.Column("approval_id", sa.Text(), nullable=False),
        sa.Column("editor", sa.Text(), nullable=False),
        sa.Column("changed", sa.JSON(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("rules", sa.JSON(), nullable=False),
        sa.Column("requirements", sa.JSON(), nullable=False),
        sa.Column("preview", sa.JSON(), nullable=True),
        sa.Column("preview_error", sa.Text(), nullable=True),
        sa.Column("preview_by", sa.DateTime(timezone=True), nullable=True),
        sa.Column("confirmed", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("draft_id", name=op.f("edit_drafts_pkey")),
        sa.ForeignKeyConstraint(
            ["approval_id"], ["hitl.approvals.review_id"], name=op.f("edit_drafts_approval_id_fkey")
        ),
        sa.UniqueConstraint(
            "approval_id", "editor", name=op.f("edit_drafts_approval_id_editor_key")
        ),
        schema="hitl",
    )
