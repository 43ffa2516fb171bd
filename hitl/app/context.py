from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Given to a tool that has a parameter of this type. The model never sees it."""

    idempotency_key: str
    """The same for every attempt of one call. Pass it to the provider that you call."""
    workflow_id: str
    call_id: str
    tenant: str = "default"
    requested_by: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
