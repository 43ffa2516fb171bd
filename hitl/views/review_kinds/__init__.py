"""What differs between the kinds of review in lists, cards and pages.

Each kind has a module that implements `base.KindViews`, and an entry in `KINDS`.
"""

from typing import Any

from hitl.records.reviews import ReviewKind
from hitl.views.review_kinds import approval, resolution
from hitl.views.review_kinds.base import KindViews

KINDS: dict[ReviewKind, KindViews[Any]] = {
    ReviewKind.APPROVAL: approval,
    ReviewKind.RESOLUTION: resolution,
}
