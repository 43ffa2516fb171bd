"""Search reads only what its user is shown, or its results would spell out a masked value."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB, array

from hitl.store.tables import ApprovalRow, CallRow, WorkflowRow
from hitl.store.tables.base import Prose
from hitl.text import to_json

_MOST_WORDS = 8


def having_words(search: str, *texts: Any) -> sa.ColumnElement[bool]:
    """Each word is somewhere in the texts, which are JSON or need no quoting. Any case will do."""
    words = (to_json(word)[1:-1] for word in search.split()[:_MOST_WORDS])
    patterns = [sa.func.lower(sa.literal(f"%{_literally(word)}%", Prose)) for word in words]
    everything: sa.ColumnElement[str] = sa.func.concat_ws(" ", *texts)
    if search.isascii():
        everything = everything.collate("C")  # Its case folding is several times faster.
    # One comparison with all of them, so that the texts are joined once.
    return sa.func.lower(everything).like(sa.all_(array(patterns)))


def unmasked_params(table: type[ApprovalRow] | type[CallRow]) -> sa.ColumnElement[Any]:
    stored = sa.cast(table.params, sa.Text)
    is_plain = (sa.func.cardinality(table.sensitive) == 0) & (sa.func.strpos(stored, r"\u") == 0)
    parsed = _readable(table.params).op("-")(table.sensitive)
    return sa.case((is_plain, stored), else_=sa.cast(parsed, sa.Text))


def request() -> sa.ColumnElement[Any]:
    return sa.case((_has_no_secrets(), sa.func.to_json(WorkflowRow.request)))


def preview_summary() -> sa.ColumnElement[Any]:
    return sa.case((_has_no_secrets(), _readable(ApprovalRow.preview).op("->")("summary")))


def _has_no_secrets() -> sa.ColumnElement[bool]:
    return sa.cast(WorkflowRow.secrets, sa.Text) == "[]"


def _readable(column: Any) -> sa.ColumnElement[Any]:
    """It is stored with all but ASCII escaped. `jsonb` undoes that, but refuses NUL."""
    return sa.cast(sa.func.replace(sa.cast(column, sa.Text), r"\u0000", r"\ufffd"), JSONB)


def _literally(word: str) -> str:
    return word.replace("\\", "\\\\").replace("%", r"\%").replace("_", r"\_")
