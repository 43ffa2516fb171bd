"""The columns of an approval that hold what its tool's preview hook returned."""

from typing import Any, NamedTuple

from hitl.store.tables import ApprovalRow


class StoredPreview(NamedTuple):
    preview: dict[str, Any] | None = None
    preview_error: str | None = None
    baseline: Any = None
    drift: dict[str, Any] | None = None


def carried_over(earlier: ApprovalRow) -> StoredPreview:
    """Returns an earlier approval's preview, for a new approval of the same params."""
    return StoredPreview(earlier.preview, earlier.preview_error, earlier.baseline)
