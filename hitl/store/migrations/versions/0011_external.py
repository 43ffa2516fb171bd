"""Workflows whose loop and tools run elsewhere."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    _widen_workflows()
    _widen_calls()
    _index_calls()
    op.create_table(
        "parcels",
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("packed_state", sa.LargeBinary()),
        sa.Column("params_schema", sa.JSON()),
        sa.ForeignKeyConstraint(
            ["call_id"], ["hitl.calls.call_id"], name=op.f("parcels_call_id_fkey")
        ),
        sa.PrimaryKeyConstraint("call_id", name=op.f("parcels_pkey")),
        schema="hitl",
    )


def _widen_workflows() -> None:
    external: sa.Column[bool] = sa.Column(
        "external",
        sa.Boolean(),
        server_default=sa.false(),
        nullable=False,
        comment="Its caller runs the loop and the tools.",
    )
    op.add_column("workflows", external, schema="hitl")
    until = sa.Column("distrust_until", sa.DateTime(timezone=True), comment="Null for no end.")
    op.add_column("workflows", until, schema="hitl")
    rejections: sa.Column[bool] = sa.Column(
        "has_rejections", sa.Boolean(), server_default=sa.false(), nullable=False
    )
    op.add_column("workflows", rejections, schema="hitl")
    op.execute(
        "UPDATE hitl.workflows SET has_rejections = true "
        "WHERE key IN (SELECT workflow_key FROM hitl.approvals WHERE status = 'REJECTED')"
    )
    for name in ("agent", "model", "pin_digest"):
        op.alter_column("workflows", name, nullable=True, schema="hitl")
    op.create_check_constraint(
        op.f("workflows_agent_check"),
        "workflows",
        "num_nulls(agent, model, pin_digest) = CASE WHEN external THEN 3 ELSE 0 END",
        schema="hitl",
    )


def _widen_calls() -> None:
    op.alter_column(
        "calls",
        "checkpoint_id",
        nullable=True,
        comment="Of the reply that asked for it. An external call has none, and so no siblings.",
        schema="hitl",
    )
    op.alter_column("calls", "tool_use_id", nullable=True, schema="hitl")
    digest = sa.Column("request_digest", sa.Text(), comment="Of an external call, as asked.")
    op.add_column("calls", digest, schema="hitl")
    tier = sa.Column("declared_tier", sa.Text(), comment="By an external call's request.")
    op.add_column("calls", tier, schema="hitl")
    op.add_column("calls", sa.Column("requested_by", sa.Text()), schema="hitl")
    op.execute(
        "UPDATE hitl.calls SET requested_by = w.requested_by FROM hitl.workflows w "
        "WHERE w.key = workflow_key AND w.requested_by IS NOT NULL"
    )


def _index_calls() -> None:
    op.drop_index("calls_one_started", "calls", schema="hitl")
    external = "checkpoint_id IS NULL"
    for name, columns, unique, condition in [
        ("calls_started", ["deadline"], False, "status = 'STARTED'"),
        (
            "calls_one_started",
            ["workflow_key"],
            True,
            "status = 'STARTED' AND checkpoint_id IS NOT NULL",
        ),
        (
            "calls_external_use",
            ["workflow_key", "tool_use_id"],
            True,
            f"{external} AND tool_use_id IS NOT NULL",
        ),
        (
            "calls_external_open",
            ["workflow_key", "status", "request_digest"],
            False,
            f"{external} AND status IN ('WAITING', 'READY', 'STARTED', 'UNKNOWN')",
        ),
        ("calls_unclaimed", ["start_by"], False, f"{external} AND status = 'READY'"),
    ]:
        where = sa.text(condition)
        op.create_index(
            name, "calls", columns, unique=unique, schema="hitl", postgresql_where=where
        )
