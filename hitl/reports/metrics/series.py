"""Declares the metrics that are kept as running totals. Their names and labels are permanent."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from hitl.schemas.enums import ApprovalStatus, ReasonCode

OTHER = "(other)"
COVERED = "covered"

MAX_LABEL_VALUES = {"tool": 100, "model": 20, "category": 100}
"""How many distinct values each label may have before further ones are counted as "(other)".

Values that the app or the policy declares do not count towards the limit.
"""

BUCKETS = (5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 28800, 86400, inf)

_BOOLEAN = ("false", "true")
_CLOSED_STATUSES = [s.lower() for s in ApprovalStatus if s is not ApprovalStatus.PENDING]


class Increment(NamedTuple):
    name: str
    labels: tuple[str, ...]
    value: float


@dataclass(frozen=True)
class CounterSpec:
    name: str
    help_text: str
    labels: dict[str, Sequence[str]]
    """Each label's possible values. A label in `MAX_LABEL_VALUES` has no fixed list."""

    def add(self, *labels: object, value: float = 1) -> Increment:
        values = (
            str(label) if name in MAX_LABEL_VALUES else str(label).lower()
            for name, label in zip(self.labels, labels, strict=True)
        )
        return Increment(self.name, tuple(values), value)


JUDGED = CounterSpec(
    "hitl_calls_judged_total",
    "New calls, by the policy's verdict. `shadow` was allowed only because of shadow mode.",
    {"tool": (), "verdict": ("allow", "shadow", "ask", "deny")},
)
CALL_OUTCOMES = CounterSpec(
    "hitl_call_outcomes_total",
    "Calls that ran to an end.",
    {"tool": (), "outcome": ("succeeded", "failed")},
)
SKIPPED = CounterSpec(
    "hitl_calls_skipped_total",
    "Calls that will never run, by why.",
    {"tool": (), "reason_code": [code.lower() for code in ReasonCode]},
)
UNKNOWN = CounterSpec(
    "hitl_unknown_outcomes_total", "Times that a call's outcome became unknown.", {"tool": ()}
)
REQUESTED = CounterSpec(
    "hitl_approvals_requested_total",
    "Approvals that were opened, including those that a budget then covered.",
    {"tool": ()},
)
APPROVAL_OUTCOMES = CounterSpec(
    "hitl_approval_outcomes_total",
    "Approvals that closed. `approved` is by people, and `covered` is by a budget.",
    {"tool": (), "outcome": (*_CLOSED_STATUSES, COVERED)},
)
EXPIRED_UNPOSTED = CounterSpec(
    "hitl_approvals_expired_unposted_total",
    "Approvals that expired before their card, their mail or a digest had reached anybody.",
    {"tool": ()},
)
REJECTIONS = CounterSpec(
    "hitl_rejections_total",
    "Rejections by reviewers, by which of the policy's rejection_reasons they picked.",
    {"category": (), "do_not_retry": _BOOLEAN},
)
REPEATS = CounterSpec(
    "hitl_repeat_requests_total",
    "New calls of a tool that people had already been asked about in the same workflow.",
    {"tool": (), "kind": ("after_request", "after_rejection", "blocked")},
)
WORKFLOW_OUTCOMES = CounterSpec(
    "hitl_workflow_outcomes_total",
    "Times that a workflow ended.",
    {"outcome": ("completed", "failed", "cancelled")},
)
TOKENS = CounterSpec(
    "hitl_model_tokens_total",
    "Tokens of hosted agents. `input` leaves out those read from the cache.",
    {"model": (), "batch": _BOOLEAN, "kind": ("input", "cache_read", "output")},
)
REPLIES = CounterSpec(
    "hitl_model_replies_total",
    "Replies of the model, by whether any of their request was read from the cache.",
    {"model": (), "batch": _BOOLEAN, "cache": ("hit", "miss")},
)
COUNTERS = (
    JUDGED,
    CALL_OUTCOMES,
    SKIPPED,
    UNKNOWN,
    REQUESTED,
    APPROVAL_OUTCOMES,
    EXPIRED_UNPOSTED,
    REJECTIONS,
    REPEATS,
    WORKFLOW_OUTCOMES,
    TOKENS,
    REPLIES,
)

DECISION_TIME = CounterSpec(
    "hitl_time_to_decision_seconds",
    "From a request to the vote or edit that closed it.",
    {"outcome": ("approved", "rejected", "superseded"), "le": [str(le) for le in BUCKETS]},
)
DECISION_TIME_SUM = CounterSpec(f"{DECISION_TIME.name}_sum", "", {"outcome": ()})

BY_NAME = {spec.name: spec for spec in (*COUNTERS, DECISION_TIME, DECISION_TIME_SUM)}
