"""The audit trail's seals."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column(
        "audit_events",
        sa.Column("salt", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        schema="hitl",
    )
    op.create_table(
        "audit_seals",
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column(
            "at", sa.Text(), nullable=False, comment="By the sealer's clock, as it was signed."
        ),
        sa.Column("previous", sa.Text(), nullable=False),
        sa.Column(
            "key", sa.Text(), nullable=False, comment="Says which key to try. It is not trusted."
        ),
        sa.Column("events", sa.JSON(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("audit_seals_pkey")),
        sa.UniqueConstraint("last_seq", name=op.f("audit_seals_last_seq_key")),
        schema="hitl",
    )
    op.execute("""
        CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON hitl.audit_seals
        FOR EACH STATEMENT EXECUTE FUNCTION hitl.refuse_change()
    """)
    op.create_table(
        "audit_copies",
        sa.Column("place", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("place", name=op.f("audit_copies_pkey")),
        schema="hitl",
    )
