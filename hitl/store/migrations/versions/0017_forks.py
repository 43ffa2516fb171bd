"""Workflows that begin at another's checkpoint."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    for column in (
        sa.Column("parent_id", sa.Text(), comment="Of a fork: its parent's `workflow_id`."),
        sa.Column("parent_checkpoint_id", sa.Integer()),
        _names("fork_changes"),
        _names("forkers", "The people who forked it, or an ancestor."),
        sa.Column("copied_masks", sa.JSON(), comment="What to hide in the messages it copied."),
    ):
        op.add_column("workflows", column, schema="hitl")
    op.create_index(
        "workflows_forks",
        "workflows",
        ["tenant", "parent_id", "key"],
        schema="hitl",
        postgresql_where=sa.text("parent_id IS NOT NULL"),
    )
    op.add_column("approvals", _names("forkers", "They have asked too."), schema="hitl")
    unfinished: sa.Column[bool] = sa.Column(
        "unfinished",
        sa.Boolean(),
        server_default=sa.false(),
        nullable=False,
        comment="The model paused in this reply.",
    )
    op.add_column("checkpoints", unfinished, schema="hitl")


def _names(name: str, comment: str | None = None) -> sa.Column[Any]:
    return sa.Column(
        name, postgresql.ARRAY(sa.Text()), server_default="{}", nullable=False, comment=comment
    )
