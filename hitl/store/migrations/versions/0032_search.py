"""Adds the searched names and rules of each approval. `hitl migrate` then fills them in."""

import sqlalchemy as sa
from alembic import op

revision = "0032"
down_revision = "0031"


def upgrade() -> None:
    column = sa.Column("search_names", sa.Text(), server_default="", nullable=False)
    op.add_column("approvals", column, schema="hitl")
