"""What a tool's preview hook said of an approval."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypeVar

from hitl import masks
from hitl.store.tables import ApprovalRow

T = TypeVar("T")


class Seen(NamedTuple):
    """The columns of an approval that hold it."""

    preview: dict[str, Any] | None = None
    preview_error: str | None = None
    baseline: Any = None
    drift: dict[str, Any] | None = None


def carried_over(earlier: ApprovalRow) -> Seen:
    """For a new approval of the same params."""
    return Seen(earlier.preview, earlier.preview_error, earlier.baseline)


def shown(approval: ApprovalRow, secrets: Collection[str]) -> dict[str, Any] | None:
    if approval.preview is None:
        return None
    return {part: masked(value, approval, secrets) for part, value in approval.preview.items()}


def masked(value: T, approval: ApprovalRow, secrets: Collection[str]) -> T:
    return masks.scrub_beside(value, secrets, approval.params, approval.sensitive)
