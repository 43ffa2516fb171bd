"""What may have changed between a call's verdict and its start, whoever is to run it."""

from hitl.audit import Event
from hitl.engine import notifications
from hitl.engine.admission import ask
from hitl.engine.admission.judge import (
    add_earlier_requirements,
    denial_reason,
    judge_again,
    propose_again,
)
from hitl.engine.core import WorkflowTx
from hitl.engine.reviews import auth_level, voters
from hitl.engine.transitions import skip
from hitl.policy import Action, ProposedCall, requirements_cover
from hitl.records import calls, decisions, holds, reviews, totals
from hitl.schemas.enums import ReasonCode
from hitl.store.tables import ApprovalRow, CallRow, HoldRow


def note_hold(locked: WorkflowTx, call: CallRow, hold: HoldRow) -> str:
    reason = holds.reason_for_waiting(hold)
    if call.reason != reason:
        calls.change(locked.tx, call, reason=reason)
        locked.record(Event.CALL_HELD, call, reason=reason)
        notifications.update_call(locked, call)
    return reason


def all_pass_todays_policy(locked: WorkflowTx, ready: list[CallRow]) -> bool:
    """Also checks their voters. If not all pass, one has been skipped, or waits, or has changed."""
    if voters.reopen_invalid_reruns(locked, ready):
        return False
    invalid = {call.call_id: voters.why_approval_is_invalid(locked, call) for call in ready}
    proposed = [(call, propose_again(locked, call, call.params)) for call in ready]
    stale = [
        (call, proposal)
        for call, proposal in proposed
        if (call.policy_digest, call.risk_tier) != (locked.policy.digest, proposal.risk_tier)
        or invalid[call.call_id]
    ]
    totals.lock(locked.tx, locked.policy, [proposal for _, proposal in stale])
    return all(
        _passes_todays_policy(locked, call, proposal, invalid[call.call_id])
        for call, proposal in stale
    )


def _passes_todays_policy(
    locked: WorkflowTx, call: CallRow, proposal: ProposedCall, invalid_votes: str | None
) -> bool:
    verdict = judge_again(locked, call, proposal)
    if verdict.action is Action.DENY:
        skip(locked, call, ReasonCode.DENIED, denial_reason(verdict))
        return False
    approved = decisions.tally(locked.tx, call.approval_id).approval if call.approval_id else None
    met = reviews.requirements_of(approved) if approved else ()
    is_enough = not invalid_votes and requirements_cover(met, verdict.requirements)
    if is_enough and not auth_level.outgrown(locked, approved, proposal):
        if proposal.risk_tier is call.risk_tier:
            return True
        # It is planned anew: above LOW, the failure of an earlier call skips it.
        calls.change(locked.tx, call, risk_tier=proposal.risk_tier)
        return False
    if approved:
        verdict = add_earlier_requirements(locked, approved, verdict)
        notifications.update_call(locked, call)
    if invalid_votes:
        locked.record(Event.APPROVAL_INVALIDATED, call, reason=invalid_votes)
    new = ask.request_approval(
        locked, call, verdict, follows=call.approval_id, risk_tier=proposal.risk_tier
    )
    if invalid_votes:
        reviews.change_if_open(locked.tx, ApprovalRow, new, invalid_votes=invalid_votes)
    return False
