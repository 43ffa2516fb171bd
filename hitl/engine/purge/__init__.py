"""Erases the contents of finished workflows, and keeps the record of who allowed what."""

from hitl.engine.purge.channels import (
    REASONS_SECTION,
    alert_without_quotes,
    summary_without_reasons,
    workflow_in,
)
from hitl.engine.purge.purge import Purge, PurgeResult

__all__ = [
    "REASONS_SECTION",
    "Purge",
    "PurgeResult",
    "alert_without_quotes",
    "summary_without_reasons",
    "workflow_in",
]
