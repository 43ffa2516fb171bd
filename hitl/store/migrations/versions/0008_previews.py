"""Previews, and which params are sensitive."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    added: dict[str, list[sa.Column[object]]] = {
        "workflows": [
            _column("secrets", sa.JSON(), "[]", "The values of its sensitive params, to mask."),
        ],
        "calls": [
            _column("sensitive", ARRAY(sa.Text()), "{}"),
            _column("previewing", sa.Boolean(), "false", "Nobody is asked until its hook answers."),
            _column("drifts", sa.Integer(), "0", "Times that its preview's check asked again."),
        ],
        "approvals": [
            _column("sensitive", ARRAY(sa.Text()), "{}"),
            _column("preview", sa.JSON()),
            _column("preview_error", sa.Text()),
            _column("preview_by", sa.DateTime(timezone=True), None, "Set while its hook is asked."),
            _column("baseline", sa.JSON(), None, "The `before` that its voters saw."),
            _column("drift", sa.JSON(), None, "The baseline that no longer held."),
        ],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column, schema="hitl")


def _column(
    name: str, kind: Any, default: str | None = None, comment: str | None = None
) -> sa.Column[object]:
    return sa.Column(name, kind, server_default=default, nullable=not default, comment=comment)
