"""The tables, a class for each. The migrations create them, and a test checks that they agree."""

from hitl.store.tables.access import (
    RateLimitRow,
    ReviewLinkRow,
    SessionRow,
    SignInLinkRow,
    TokenRow,
)
from hitl.store.tables.audit import AuditCopyRow, AuditEventRow, AuditSealRow, AuditValuesRow
from hitl.store.tables.base import NOW, SCHEMA, Row
from hitl.store.tables.calls import CallAttachmentRow, CallRow, ContributionRow, HoldRow
from hitl.store.tables.channels import (
    ChannelMessageRow,
    MailRow,
    SlackNoticeRow,
    SlackPostRow,
    SlackRateLimitRow,
    WebhookDeliveryRow,
    WebhookSaltRow,
)
from hitl.store.tables.operations import (
    AlertRow,
    DatabaseIdentityRow,
    HeartbeatRow,
    JobRow,
    PolicyVersionRow,
    RotationRow,
)
from hitl.store.tables.reports import (
    LastSweepRow,
    MetricTotalRow,
    PeriodicRunRow,
    RateAnomalyRow,
    SummaryRow,
    UncountedRangeRow,
)
from hitl.store.tables.reviews import ApprovalRow, ClickRow, DecisionRow, ResolutionRow, ReviewRow
from hitl.store.tables.workflows import (
    Awaits,
    BatchedTurnRow,
    CheckpointRow,
    IdempotencyKeyRow,
    MessageRow,
    PinnedAgentRow,
    QueuedInputRow,
    WorkflowRow,
)

__all__ = [
    "NOW",
    "SCHEMA",
    "AlertRow",
    "ApprovalRow",
    "AuditCopyRow",
    "AuditEventRow",
    "AuditSealRow",
    "AuditValuesRow",
    "Awaits",
    "BatchedTurnRow",
    "CallAttachmentRow",
    "CallRow",
    "ChannelMessageRow",
    "CheckpointRow",
    "ClickRow",
    "ContributionRow",
    "DatabaseIdentityRow",
    "DecisionRow",
    "HeartbeatRow",
    "HoldRow",
    "IdempotencyKeyRow",
    "JobRow",
    "LastSweepRow",
    "MailRow",
    "MessageRow",
    "MetricTotalRow",
    "PeriodicRunRow",
    "PinnedAgentRow",
    "PolicyVersionRow",
    "QueuedInputRow",
    "RateAnomalyRow",
    "RateLimitRow",
    "ResolutionRow",
    "ReviewLinkRow",
    "ReviewRow",
    "RotationRow",
    "Row",
    "SessionRow",
    "SignInLinkRow",
    "SlackNoticeRow",
    "SlackPostRow",
    "SlackRateLimitRow",
    "SummaryRow",
    "TokenRow",
    "UncountedRangeRow",
    "WebhookDeliveryRow",
    "WebhookSaltRow",
    "WorkflowRow",
]
