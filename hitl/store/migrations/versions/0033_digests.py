"""Digests of floods. A card that is still to be posted gets its placement from its card job."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0033"
down_revision = "0032"

_TIME = sa.DateTime(timezone=True)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False)


def _text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text(), nullable=False)


def _create(table: str, *parts: Any) -> None:
    op.create_table(
        table,
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        *map(_text, ("medium", "address", "tenant", "caller")),
        sa.Column("created_at", _TIME, server_default=sa.text("hitl.now()"), nullable=False),
        *parts,
        sa.PrimaryKeyConstraint("seq", name=op.f(f"{table}_pkey")),
        schema="hitl",
    )


def _index(name: str, table: str, columns: str, **options: Any) -> None:
    op.create_index(op.f(name), table, columns.split(), schema="hitl", **options)


def upgrade() -> None:
    op.add_column("approvals", _flag("expired_unposted"), schema="hitl")
    _create(
        "placements",
        _text("review_id"),
        _text("similarity_key"),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("due_at", _TIME, nullable=False),
        _flag("follows_card"),
        sa.Column("digest_seq", sa.BigInteger()),
        _flag("delivered"),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("retry_at", _TIME),
        sa.Column("error", sa.Text()),
        sa.UniqueConstraint(
            "review_id", "medium", "address", name=op.f("placements_review_id_medium_address_key")
        ),
    )
    _create(
        "digests",
        _text("similarity_key"),
        _flag("closed"),
        _flag("delivered"),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("retry_at", _TIME),
        _flag("unconfirmed"),
        sa.Column("channel", sa.Text()),
        sa.Column("ts", sa.Text()),
        sa.Column("shown", sa.Text()),
        sa.Column("updated_at", _TIME),
    )
    _create("recent_posts", _text("kind"), sa.Column("subject", sa.Text()))
    undigested = sa.text("digest_seq IS NULL")
    _index("placements_undigested", "placements", "medium address", postgresql_where=undigested)
    _index("placements_in_digest", "placements", "digest_seq priority due_at seq")
    _index("digests_medium_address_idx", "digests", "medium address")
    _index(
        "digests_one_open",
        "digests",
        "medium address tenant caller similarity_key",
        unique=True,
        postgresql_where=sa.text("NOT closed"),
    )
    _index(
        "recent_posts_medium_address_created_at_idx", "recent_posts", "medium address created_at"
    )
