"""What the inbox's lists read by, across tenants."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for name in ("search_terms", "search_prose"):
        column = sa.Column(name, sa.Text(), server_default="", nullable=False)
        op.add_column("approvals", column, schema="hitl")
    op.create_index(op.f("approvals_closed_at_idx"), "approvals", ["closed_at"], schema="hitl")
    op.create_index(op.f("decisions_approver_idx"), "decisions", ["approver"], schema="hitl")
    op.create_index(op.f("workflows_status_key_idx"), "workflows", ["status", "key"], schema="hitl")
    is_open = sa.text("closed_at IS NULL")
    op.create_index(
        "approvals_soonest",
        "approvals",
        ["expires_at", "review_id"],
        schema="hitl",
        postgresql_where=is_open,
    )
    op.create_index(
        "approvals_deciders",
        "approvals",
        ["deciders"],
        schema="hitl",
        postgresql_using="gin",
        postgresql_with={"fastupdate": "off"},
        postgresql_where=is_open,
    )
