"""Catches errors in building a preview, so that the request is still shown with its params."""

from collections.abc import Callable
from traceback import extract_tb
from typing import TypeVar

from hitl.logs import log

T = TypeVar("T")

PREVIEW_FAILED = "The preview could not be made in full, so go by the exact params."


def build_or_fall_back(build: Callable[[], T], fallback: T) -> T:
    """Returns the result of `build`. If `build` raises, logs a warning and returns `fallback`."""
    try:
        return build()
    except Exception as error:
        # The error's message may quote a param, so only its type and location are logged.
        frame = extract_tb(error.__traceback__)[-1]
        where = f"{frame.filename}:{frame.lineno}"
        log.warning("preview.not_built", error=type(error).__name__, where=where)
        return fallback
