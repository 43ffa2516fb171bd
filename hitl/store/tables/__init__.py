"""The tables, a class for each. The migrations create them, and a test checks that they agree."""

from hitl.store.tables.access import (
    AllowanceRow,
    ReviewLinkRow,
    SessionRow,
    SignInLinkRow,
    TokenRow,
)
from hitl.store.tables.audit import AuditCopyRow, AuditEventRow, AuditSealRow, AuditValuesRow
from hitl.store.tables.base import NOW, SCHEMA, Row
from hitl.store.tables.calls import CallRow, HoldRow, ParcelRow, ShareRow
from hitl.store.tables.channels import (
    ChannelMessageRow,
    DeliveryRow,
    MailRow,
    SlackLaneRow,
    SlackNoticeRow,
    SlackPostRow,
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
    EpisodeRow,
    LastSweepRow,
    RoundRow,
    SummaryRow,
    TallyRow,
    UncountedRow,
)
from hitl.store.tables.reviews import ApprovalRow, ClickRow, DecisionRow, ResolutionRow, ReviewRow
from hitl.store.tables.workflows import (
    Awaits,
    BatchedTurnRow,
    CheckpointRow,
    IdempotencyKeyRow,
    InputRow,
    MessageRow,
    PinRow,
    WorkflowRow,
)

__all__ = [
    "NOW",
    "SCHEMA",
    "AlertRow",
    "AllowanceRow",
    "ApprovalRow",
    "AuditCopyRow",
    "AuditEventRow",
    "AuditSealRow",
    "AuditValuesRow",
    "Awaits",
    "BatchedTurnRow",
    "CallRow",
    "ChannelMessageRow",
    "CheckpointRow",
    "ClickRow",
    "DatabaseIdentityRow",
    "DecisionRow",
    "DeliveryRow",
    "EpisodeRow",
    "HeartbeatRow",
    "HoldRow",
    "IdempotencyKeyRow",
    "InputRow",
    "JobRow",
    "LastSweepRow",
    "MailRow",
    "MessageRow",
    "ParcelRow",
    "PinRow",
    "PolicyVersionRow",
    "ResolutionRow",
    "ReviewLinkRow",
    "ReviewRow",
    "RotationRow",
    "RoundRow",
    "Row",
    "SessionRow",
    "ShareRow",
    "SignInLinkRow",
    "SlackLaneRow",
    "SlackNoticeRow",
    "SlackPostRow",
    "SummaryRow",
    "TallyRow",
    "TokenRow",
    "UncountedRow",
    "WebhookSaltRow",
    "WorkflowRow",
]
