"""What is reported of a run. The tool has run, so nothing here may fail or spoil its value."""

import dataclasses
import json
import reprlib
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from hitl import limits
from hitl.errors import NotExecuted
from hitl.schemas.enums import Ending
from hitl.text import is_too_deep, json_safe, replace_surrogates, to_json, truncate

# The server would cut the mark of a longer cut.
_KEPT_CHARS = limits.RESULT_CHARS - 100
_ERROR_CHARS = 2000


def recordable(value: Any) -> Any:
    """As JSON of a size that the server takes."""
    try:
        result = json_safe(json.loads(json.dumps(value, default=_one_level)))
    except Exception:
        result = replace_surrogates(f"[not JSON] {reprlib.repr(value)}")
    text = result if isinstance(result, str) else to_json(result)
    return (
        truncate(text, _KEPT_CHARS)
        if len(text) > limits.RESULT_CHARS or is_too_deep(result)
        else result
    )


def ending_of(error: BaseException) -> tuple[str, Ending]:
    if isinstance(error, NotExecuted):
        return truncate(str(error), _ERROR_CHARS), Ending.FAILED
    summary = "".join(traceback.format_exception_only(error)).strip()
    return f"It raised {truncate(summary, _ERROR_CHARS)}", Ending.UNKNOWN


def _one_level(value: Any) -> Any:
    """pydantic would use up a generator or a file, wherever it lay, before the caller got it."""
    if isinstance(value, Iterator):
        return f"[not JSON] {reprlib.repr(value)}"
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return to_jsonable_python(value, fallback=str)
