"""A report. `hitl report --json` prints it, so its field names are permanent."""

from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, computed_field


class CallCounts(BaseModel, frozen=True):
    """Each call counts once, however many edits and votes it had."""

    calls: int
    judged: int
    """The rest were invalid, or repeated a rejected call."""
    fired: int
    """The policy asked or denied."""
    denied: int
    shadowed: int
    """Let through, though a rule in shadow mode matched."""
    asked: int
    """The sum of the next five."""
    approved: int
    rejected: int
    expired: int
    cancelled: int
    pending: int
    edited: int
    p50_seconds: float | None
    p95_seconds: float | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ratios(self) -> dict[str, float | None]:
        """The first two are of the calls judged, and the others of those asked."""
        wholes = dict.fromkeys(("fired", "asked"), self.judged)
        wholes |= dict.fromkeys(("approved", "rejected", "edited", "expired"), self.asked)
        return {
            name: getattr(self, name) / whole if whole else None for name, whole in wholes.items()
        }


class ToolCounts(CallCounts, frozen=True):
    tool: str


class DayCounts(BaseModel, frozen=True):
    day: date
    judged: int
    fired: int
    shadowed: int


class ApproverCounts(BaseModel, frozen=True):
    approver: str
    votes: int
    share: float
    approved: int
    rejected: int
    edited: int


class RejectionCount(BaseModel, frozen=True):
    reason: str | None
    missing: Literal["not_given", "sensitive"] | None
    count: int


class ShadowRule(BaseModel, frozen=True):
    rule: str
    matched: int


class RubberStamp(BaseModel, frozen=True):
    rule: str
    requests: int
    stamped: int
    """Approved quickly, with no edit."""


class Report(BaseModel, frozen=True):
    """Of the calls made from `since` up to `until`, and what has become of them by now."""

    tenant: str
    since: datetime
    until: datetime
    timezone: str
    """Of `days`."""
    totals: CallCounts
    tools: list[ToolCounts]
    tools_left_out: int
    days: list[DayCounts]
    approvers: list[ApproverCounts]
    rejection_reasons: list[RejectionCount]
    shadow_rules: list[ShadowRule]
    rubber_stamps: list[RubberStamp]
