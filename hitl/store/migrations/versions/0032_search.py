"""Rewrites each approval's search text, which gains rules and summaries, and loses ids."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from hitl.masks import mask_params, scrub
from hitl.previews import summarize_short_params
from hitl.text import mask_sum, to_json

revision = "0032"
down_revision = "0031"

_NEXT = """
SELECT a.review_id, a.tenant, a.tool, a.requested_by, a.rules, a.params, a.sensitive,
    a.preview, a.search_prose, c.agent, w.secrets, w.purged_at
FROM (SELECT * FROM hitl.approvals WHERE review_id > :after ORDER BY review_id LIMIT 1000) a
JOIN hitl.calls c ON c.call_id = a.call_id JOIN hitl.workflows w ON w.key = a.workflow_key
ORDER BY a.review_id
"""
_FILL = """
UPDATE hitl.approvals SET search_names = new.names, search_terms = new.terms,
    search_prose = new.prose
FROM unnest(:ids, :names, :terms, :prose) AS new(id, names, terms, prose)
WHERE review_id = new.id
"""


def upgrade() -> None:
    column = sa.Column("search_names", sa.Text(), server_default="", nullable=False)
    op.add_column("approvals", column, schema="hitl")
    connection, after = op.get_bind(), ""
    while rows := connection.execute(sa.text(_NEXT), {"after": after}).all():
        texts = {
            "ids": [row.review_id for row in rows],
            "names": [_names(row) for row in rows],
            "terms": ["" if row.purged_at else _terms(row) for row in rows],
            "prose": ["" if row.purged_at else row.search_prose or _prose(row) for row in rows],
        }
        connection.execute(sa.text(_FILL), texts)
        after = rows[-1].review_id


def _names(row: sa.Row[Any]) -> str:
    texts = [row.tenant, row.tool, row.requested_by or ""]
    for rule in row.rules:
        texts += rule["name"], mask_sum(rule.get("unquoted") or rule["reason"])
    return to_json(texts).lower()


def _terms(row: sa.Row[Any]) -> str:
    shown = {name: value for name, value in row.params.items() if name not in row.sensitive}
    summary = summarize_short_params(mask_params(row.params, row.sensitive))
    return to_json([row.agent or "", summary, shown]).lower()


def _prose(row: sa.Row[Any]) -> str:
    """Returns the masked summary. Earlier versions stored none for a workflow with secrets."""
    summary = row.preview.get("summary", "") if isinstance(row.preview, dict) else ""
    return to_json([scrub(summary, row.secrets)]).lower()
