"""How sure we must be of who is approving. Anyone who may review may reject, however they came."""

from collections.abc import Iterable
from datetime import datetime

from hitl.audit import Actor
from hitl.engine.core import WorkflowTx
from hitl.errors import Forbidden
from hitl.policy import ProposedCall, Requirement
from hitl.policy.field_types import format_duration
from hitl.records import decisions
from hitl.schemas.enums import RiskTier
from hitl.store.tables import ApprovalRow


def require(
    voter: Actor, tier: RiskTier, requirements: Iterable[Requirement], now: datetime
) -> None:
    requirements, sign_in = tuple(requirements), voter.sign_in
    is_proven = voter.via.proves_identity or (sign_in and sign_in.by_provider)
    if tier is RiskTier.CRITICAL and not is_proven:
        raise Forbidden(
            f"{voter.via.evidence} alone cannot approve a critical call.",
            code="provider_sign_in_required",
        )
    if code := missing_sign_in(voter, requirements, now):
        raise Forbidden(demand(requirements), code=code)


def missing_sign_in(
    person: Actor, requirements: Iterable[Requirement], now: datetime
) -> str | None:
    """Returns a problem code if their sign-in does not meet `require_mfa` or `sign_in_within`."""
    requirements, sign_in = tuple(requirements), person.sign_in
    if any(each.require_mfa for each in requirements) and not (sign_in and sign_in.multi_factor):
        return "provider_sign_in_required"
    for limit in (each.sign_in_within for each in requirements if each.sign_in_within):
        if sign_in is None or now - sign_in.at > limit:
            return "sign_in_required"
    return None


def outgrown(locked: WorkflowTx, approval: ApprovalRow | None, proposal: ProposedCall) -> bool:
    """Whether its call has become critical since a vote whose voter may not have been proven."""
    tier = proposal.risk_tier
    if approval is None or tier is not RiskTier.CRITICAL or approval.risk_tier is tier:
        return False
    votes = decisions.of_approvals(locked.tx, [approval.review_id])
    return not all(vote.via.proves_identity for vote in votes)


def demand(requirements: Iterable[Requirement], action: str = "approved") -> str | None:
    """What these ask of a sign-in, if anything."""
    requirements = tuple(requirements)
    within = min(filter(None, (each.sign_in_within for each in requirements)), default=None)
    multi_factor = any(each.require_mfa for each in requirements)
    if not (within or multi_factor):
        return None
    kind = "a multi-factor sign-in" if multi_factor else "a sign-in"
    when = f" within the last {format_duration(within)}" if within else ""
    return f"This can be {action} only in the inbox, after {kind}{when}."
