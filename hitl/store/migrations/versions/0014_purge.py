"""Workflows whose contents were erased."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("workflows", sa.Column("purged_at", sa.DateTime(timezone=True)), schema="hitl")
