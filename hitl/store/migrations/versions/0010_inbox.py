"""What the inbox's lists read by, across tenants."""

from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_index(op.f("approvals_closed_at_idx"), "approvals", ["closed_at"], schema="hitl")
    op.create_index(op.f("decisions_approver_idx"), "decisions", ["approver"], schema="hitl")
    op.create_index(op.f("workflows_status_key_idx"), "workflows", ["status", "key"], schema="hitl")
