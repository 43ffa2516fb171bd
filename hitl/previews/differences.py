from typing import Any

from hitl.previews.model import Change
from hitl.text import to_json


def compare(before: Any, after: Any) -> tuple[Change, ...]:
    """Field by field, with the unchanged ones. Values that differ never read the same."""
    old, new = (each if isinstance(each, dict) else {"": each} for each in (before, after))
    return tuple(
        Change(name, *(to_json(side[name]) if name in side else None for side in (old, new)))
        for name in old | new
    )
