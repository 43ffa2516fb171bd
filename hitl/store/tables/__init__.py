from hitl.store.tables.access import (
    AllowanceRow,
    MailRow,
    ReviewLinkRow,
    SessionRow,
    SignInLinkRow,
)
from hitl.store.tables.audit import AuditEventRow, AuditValuesRow
from hitl.store.tables.base import NOW, SCHEMA, Row
from hitl.store.tables.batches import BatchedTurnRow
from hitl.store.tables.calls import CallRow, HoldRow, ParcelRow, ShareRow
from hitl.store.tables.operations import AlertRow, HeartbeatRow, JobRow, RotationRow, TokenRow
from hitl.store.tables.reviews import ApprovalRow, ClickRow, DecisionRow, ResolutionRow, ReviewRow
from hitl.store.tables.slack import SlackLaneRow, SlackPostRow
from hitl.store.tables.webhooks import DeliveryRow
from hitl.store.tables.workflows import (
    Awaits,
    CheckpointRow,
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
    "AuditEventRow",
    "AuditValuesRow",
    "Awaits",
    "BatchedTurnRow",
    "CallRow",
    "CheckpointRow",
    "ClickRow",
    "DecisionRow",
    "DeliveryRow",
    "HeartbeatRow",
    "HoldRow",
    "InputRow",
    "JobRow",
    "MailRow",
    "MessageRow",
    "ParcelRow",
    "PinRow",
    "ResolutionRow",
    "ReviewLinkRow",
    "ReviewRow",
    "RotationRow",
    "Row",
    "SessionRow",
    "ShareRow",
    "SignInLinkRow",
    "SlackLaneRow",
    "SlackPostRow",
    "TokenRow",
    "WorkflowRow",
]
