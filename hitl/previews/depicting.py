from typing import Any

from hitl.previews.differences import compare
from hitl.previews.model import Depiction


def depict(params: dict[str, Any], preview: dict[str, Any] | None = None) -> Depiction:
    """Both are masked already. `preview` is what the tool's hook returned, if anything."""
    if preview is None:
        return Depiction()
    return Depiction(preview["summary"], compare(preview["before"], preview["after"]))
