"""A preview is only an aid, so no failure of one may keep a request from being shown."""

from collections.abc import Callable
from traceback import extract_tb
from typing import TypeVar

from hitl.logs import log

T = TypeVar("T")

PREVIEW_FAILED = "The preview could not be made in full, so go by the exact params."


def build_or_fall_back(build: Callable[[], T], otherwise: T) -> T:
    """What `build` returns, or `otherwise` if it raises."""
    try:
        return build()
    except Exception as error:
        # The error's message may quote a param, so only its type and place are logged.
        place = extract_tb(error.__traceback__)[-1]
        where = f"{place.filename}:{place.lineno}"
        log.warning("preview.not_built", error=type(error).__name__, where=where)
        return otherwise
