"""What a tool's preview hook said of an approval."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypeVar

from hitl import masks
from hitl.previews.fallback import PREVIEW_FAILED, build_or_fall_back
from hitl.store.tables import ApprovalRow

T = TypeVar("T")


class StoredPreview(NamedTuple):
    """The columns of an approval that hold it."""

    preview: dict[str, Any] | None = None
    preview_error: str | None = None
    baseline: Any = None
    drift: dict[str, Any] | None = None


def carried_over(earlier: ApprovalRow) -> StoredPreview:
    """For a new approval of the same params."""
    return StoredPreview(earlier.preview, earlier.preview_error, earlier.baseline)


def shown(approval: ApprovalRow, secrets: Collection[str]) -> dict[str, Any] | None:
    """The stored preview, masked. One that cannot be read or masked is replaced by a notice."""
    if (stored := approval.preview) is None:
        return None

    def parts() -> dict[str, Any]:
        whole = {"before": None, "after": None, **stored, "summary": str(stored["summary"])}
        return {part: masked(value, approval, secrets) for part, value in whole.items()}

    return build_or_fall_back(parts, {"summary": PREVIEW_FAILED, "before": None, "after": None})


def summary(approval: ApprovalRow, secrets: Collection[str]) -> str:
    """Only the summary of `shown`, which is quicker to mask."""
    stored = approval.preview or {"summary": ""}
    return build_or_fall_back(
        lambda: str(masked(stored["summary"], approval, secrets)), PREVIEW_FAILED
    )


def masked(value: T, approval: ApprovalRow, secrets: Collection[str]) -> T:
    return masks.scrub_preview(value, secrets, approval.params, approval.sensitive)
