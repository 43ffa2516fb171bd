"""What a policy is asked, and what it answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from enum import auto
from typing import Any, Self

from pydantic import BaseModel

from hitl.masks import mask_sum
from hitl.schemas.enums import CaseInsensitiveEnum, RiskTier

# The tiers that ask when no rule does, and the name under which each does so.
TIER_MATCHES = {RiskTier.HIGH: "high-risk", RiskTier.CRITICAL: "critical-risk"}
# The names under which a call asks because it may have been made before.
FORKED, RECOVERED = "forked", "recovered"


@dataclass(frozen=True)
class ProposedCall:
    """A call to be judged. Its params are validated JSON, and its tier is already raised."""

    tool: str
    params: dict[str, Any]
    risk_tier: RiskTier
    agent: str | None = None
    tenant: str = "default"
    requested_by: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    caller: str = "default"


class Action(CaseInsensitiveEnum):
    ALLOW = auto()
    ASK = auto()
    DENY = auto()


class Requirement(BaseModel, frozen=True):
    """So many approvals from one group."""

    group: str
    quorum: int = 1
    require_reason: bool = False
    sign_in_within: timedelta | None = None
    require_mfa: bool = False
    escalate_to: str | None = None
    escalation_decides: bool = False

    @property
    def stand_in(self) -> str | None:
        """The group that may decide too, once the request has escalated."""
        return self.escalate_to if self.escalation_decides else None


class RuleMatch(BaseModel, frozen=True):
    """A rule that fired, and why."""

    name: str
    reason: str
    unquoted: str | None = None
    """The reason without the value of a total's key, if it quotes one."""

    def for_audit(self) -> dict[str, str]:
        """An event's own data can never be erased, so it has neither a total's key nor its sum."""
        return {"name": self.name, "reason": mask_sum(self.unquoted or self.reason)}


class Timers(BaseModel, frozen=True):
    remind_after: timedelta = timedelta(minutes=15)
    escalate_after: timedelta = timedelta(hours=1)
    expire_after: timedelta = timedelta(hours=4)
    start_within: timedelta = timedelta(hours=24)

    @classmethod
    def earliest(cls, timers: Iterable["Timers"]) -> Self:
        each = list(timers)
        return cls(**{name: min(getattr(one, name) for one in each) for name in cls.model_fields})


@dataclass(frozen=True)
class Verdict:
    action: Action
    matches: tuple[RuleMatch, ...]
    """The enforced rules that caused the action."""
    requirements: tuple[Requirement, ...]
    """All must be met. Empty unless the action is to ask."""
    timers: Timers
    shadowed: tuple[RuleMatch, ...]
    """What would have asked or denied, but for shadow mode."""
