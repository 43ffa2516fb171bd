"""Builds a reviewer's reason from what a form sends."""

from hitl import limits
from hitl.errors import InvalidInput


class BadReason(InvalidInput):
    """The reason is missing or too long. A form shows this error beside its reason field."""

    code = "reason_required"


def join_reason(*parts: str) -> str | None:
    """Joins the parts that are not blank as sentences. Returns None if all are blank."""
    *leading, last = [part.strip() for part in parts if part.strip()] or [""]
    reason = ". ".join([*(part.rstrip(".") for part in leading), last])
    if (excess := len(reason) - limits.REASON_CHARS) > 0:
        raise BadReason(f"This is too long by {excess:,} character{'s' * (excess > 1)}.")
    return reason or None


def rejection_reason(preset: str, typed: str) -> str:
    """Joins a preset reason from the policy to a typed one. Raises if both are blank."""
    if not (reason := join_reason(preset, typed)):
        raise BadReason("Pick a reason or write one. The agent is told it.")
    return reason
