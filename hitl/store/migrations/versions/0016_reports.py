"""What reports and the firing alarm read."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0016"
down_revision = "0015"

_MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    for column in (
        sa.Column("verdict", sa.Text(), comment="The policy's first, if it was judged."),
        _names("rules", "Those that gave that verdict."),
        _names("shadowed", "Those that matched in shadow mode."),
    ):
        op.add_column("calls", column, schema="hitl")
    op.create_index(op.f("approvals_call_id_idx"), "approvals", ["call_id"], schema="hitl")
    op.create_table(
        "rounds",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("due_at", _MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("rounds_pkey")),
        schema="hitl",
    )
    op.create_table(
        "summaries",
        sa.Column("summary_id", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("audience", sa.Text(), nullable=False, comment="A group."),
        sa.Column("since", _MOMENT, nullable=False),
        sa.Column("until", _MOMENT, nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("wording", sa.JSON(none_as_null=True)),
        _flag("mailed"),
        _flag("posting", "Slack may have it, and has not answered."),
        sa.PrimaryKeyConstraint("summary_id", name=op.f("summaries_pkey")),
        schema="hitl",
    )
    op.create_table(
        "episodes",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("shift", sa.Text(), nullable=False),
        sa.Column("began_at", _MOMENT, server_default=sa.text("hitl.now()"), nullable=False),
        sa.Column("ended_at", _MOMENT),
        sa.PrimaryKeyConstraint("tenant", "tool", "shift", "began_at", name=op.f("episodes_pkey")),
        schema="hitl",
    )


def _names(name: str, comment: str) -> sa.Column[Any]:
    return sa.Column(name, ARRAY(sa.Text()), server_default="{}", nullable=False, comment=comment)


def _flag(name: str, comment: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False, comment=comment)
