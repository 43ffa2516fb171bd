"""The SQL of the inbox's search. It skips masked text, or its results would reveal that text."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB, array

from hitl.masks import CARD_NUMBER_SQL_PATTERN, CARD_NUMBERS
from hitl.store.tables import CallRow, WorkflowRow
from hitl.store.tables.base import SafeText
from hitl.text import to_json

_MAX_WORDS = 8


def contains_words(search: str, *texts: Any, lowered: bool = False) -> sa.ColumnElement[bool]:
    """Matches rows whose `texts`, which are quoted as in JSON, contain every word in any case."""
    words = (to_json(word)[1:-1] for word in search.lower().split()[:_MAX_WORDS])
    patterns = [sa.literal(f"%{_escape_like(word)}%", SafeText) for word in words]
    joined: sa.ColumnElement[str] = sa.func.concat_ws(" ", *texts)
    if search.isascii():
        joined = joined.collate("C")  # This collation folds case several times faster.
    # With `LIKE ALL`, the texts are joined once and not once for each word.
    return (joined if lowered else sa.func.lower(joined)).like(sa.all_(array(patterns)))


def searchable_params() -> sa.ColumnElement[Any]:
    """Returns SQL for a call's params as text, without the sensitive ones."""
    # Params are stored with all but ASCII escaped. `jsonb` undoes that, but refuses NUL.
    readable = sa.func.replace(sa.cast(CallRow.params, sa.Text), r"\u0000", r"\ufffd")
    return sa.cast(sa.cast(readable, JSONB).op("-")(CallRow.sensitive), sa.Text)


def searchable_request() -> sa.ColumnElement[Any]:
    """Returns SQL for a workflow's first message, which is null if it might quote a secret."""
    secrets = sa.cast(WorkflowRow.secrets, sa.Text)
    without_cards = sa.func.regexp_replace(WorkflowRow.request, CARD_NUMBER_SQL_PATTERN, " ", "g")
    return sa.case(
        (secrets == "[]", sa.func.to_json(WorkflowRow.request)),
        (secrets == to_json([CARD_NUMBERS]), sa.func.to_json(without_cards)),
    )


def _escape_like(word: str) -> str:
    return word.replace("\\", "\\\\").replace("%", r"\%").replace("_", r"\_")
