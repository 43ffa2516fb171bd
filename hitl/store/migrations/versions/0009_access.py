"""Sessions, links and mail."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _table(
        "sessions",
        _required("digest"),
        _required("email"),
        _required("proved_at", _TIME, "When they last proved who they are."),
        _required("by_provider", sa.Boolean),
        _required("multi_factor", sa.Boolean),
        _required("expires_at", _TIME),
    )
    _table(
        "sign_in_links",
        _required("digest"),
        _required("email"),
        _required("destination", comment="The page that it leads to."),
        _required("expires_at", _TIME),
        sa.Column("used_at", _TIME),
    )
    _table(
        "review_links",
        _required("digest"),
        _required("email"),
        _required("tenant"),
        _required("review_id"),
        _required("expires_at", _TIME),
        sa.Column("used_at", _TIME),
    )
    _table(
        "allowances",
        _required("digest"),
        _required("used", sa.Integer),
        _required("renews_at", _TIME),
    )
    _table(
        "mails",
        _required("mail_id", comment="Part of its Message-ID."),
        _required("purpose"),
        _required("recipient"),
        _required("tenant"),
        sa.Column("review_id", sa.Text),
        sa.Column("thread", sa.Text),
        _required("nonce", comment="With the secret key, it makes the mail's link."),
        _required("details", sa.JSON),
        sa.Column("created_at", _TIME, server_default=sa.text("hitl.now()"), nullable=False),
        sa.Column("sent_at", _TIME),
        sa.Column("error", sa.Text, comment="Until a mail gets through to them."),
    )
    for table, *columns in (
        ("sessions", "expires_at"),
        ("sign_in_links", "expires_at"),
        ("review_links", "expires_at"),
        ("allowances", "renews_at"),
        ("mails", "created_at"),
        ("mails", "review_id"),
        ("mails", "thread", "recipient"),
    ):
        op.create_index(op.f(f"{table}_{'_'.join(columns)}_idx"), table, columns, schema="hitl")
    undelivered = sa.text("error IS NOT NULL")
    op.create_index(
        "mails_undelivered", "mails", ["created_at"], schema="hitl", postgresql_where=undelivered
    )
    for table in ("approvals", "resolutions"):
        op.add_column(table, sa.Column("mail_error", sa.Text), schema="hitl")


def _table(name: str, key: sa.Column[Any], *columns: sa.Column[Any]) -> None:
    primary = sa.PrimaryKeyConstraint(key.name, name=op.f(f"{name}_pkey"))
    op.create_table(name, key, *columns, primary, schema="hitl")


def _required(name: str, kind: Any = sa.Text, comment: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, comment=comment)
