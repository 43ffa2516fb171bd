"""Search reads only what its user is shown, or its results would spell out a masked value."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB, array

from hitl.masks import CARD_NUMBER_SQL_PATTERN, CARD_NUMBERS
from hitl.store.tables import CallRow, WorkflowRow
from hitl.store.tables.base import SafeText
from hitl.text import to_json

_MOST_WORDS = 8


def having_words(search: str, *texts: Any, lowered: bool = False) -> sa.ColumnElement[bool]:
    """Each word is somewhere in the texts, which are JSON or need no quoting. Any case will do."""
    words = (to_json(word)[1:-1] for word in search.lower().split()[:_MOST_WORDS])
    patterns = [sa.literal(f"%{_literally(word)}%", SafeText) for word in words]
    everything: sa.ColumnElement[str] = sa.func.concat_ws(" ", *texts)
    if search.isascii():
        everything = everything.collate("C")  # Its case folding is several times faster.
    # One comparison with all of them, so that the texts are joined once.
    return (everything if lowered else sa.func.lower(everything)).like(sa.all_(array(patterns)))


def unmasked_params() -> sa.ColumnElement[Any]:
    """They are stored with all but ASCII escaped. `jsonb` undoes that, but refuses NUL."""
    readable = sa.func.replace(sa.cast(CallRow.params, sa.Text), r"\u0000", r"\ufffd")
    return sa.cast(sa.cast(readable, JSONB).op("-")(CallRow.sensitive), sa.Text)


def request() -> sa.ColumnElement[Any]:
    secrets = sa.cast(WorkflowRow.secrets, sa.Text)
    without_cards = sa.func.regexp_replace(WorkflowRow.request, CARD_NUMBER_SQL_PATTERN, " ", "g")
    return sa.case(
        (secrets == "[]", sa.func.to_json(WorkflowRow.request)),
        (secrets == to_json([CARD_NUMBERS]), sa.func.to_json(without_cards)),
    )


def _literally(word: str) -> str:
    return word.replace("\\", "\\\\").replace("%", r"\%").replace("_", r"\_")
