"""A reviewer says what became of a call whose outcome is unknown."""

from hitl.audit import Actor, Event
from hitl.engine import notifications, transitions
from hitl.engine.admission import ask
from hitl.engine.admission.judge import (
    add_earlier_requirements,
    denial_reason,
    judge_again,
    propose_again,
)
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.outcomes import Returned, as_result
from hitl.engine.reviews import auth_level, user_messages, votes
from hitl.engine.reviews.voters import why_rerun_is_invalid
from hitl.engine.settle import settle
from hitl.engine.transitions import (
    close_resolution,
    mark_failed,
    mark_succeeded,
    reassign_if_groups_are_gone,
    request_resolution,
    skip,
)
from hitl.errors import Conflict
from hitl.identity.roster import members_by_rotation
from hitl.policy import Action
from hitl.records import calls, clicks, decisions, reviews
from hitl.records.workflows import by_call
from hitl.schemas.enums import CallStatus, Finding, ReasonCode, Via, Vote, WorkflowStatus
from hitl.schemas.requests import ResolutionRequest
from hitl.store.tables import ApprovalRow, CallRow, ResolutionRow


def resolve(
    engine: Engine, tenant: str, call_id: str, resolver: Actor, request: ResolutionRequest
) -> None:
    with votes.answering(engine, by_call(call_id, tenant), f"call {call_id}") as locked:
        call = calls.get(locked.tx, call_id)
        if call.status is not CallStatus.UNKNOWN:
            raise Conflict(f"This call is {call.status}, not UNKNOWN.", code="not_unknown")
        if call.resolution_id is None:
            raise Conflict("The tool's reconcile hook is being asked first.", code="reconciling")
        recent = locked.tx.now - votes.CLICK_PATIENCE
        if any(
            each.received_at > recent for each in clicks.unhandled(locked.tx, call.resolution_id)
        ):
            raise Conflict("An earlier click on this is being processed. Try again.", code="busy")
        apply_answer(locked, call.resolution_id, resolver, request)


def apply_answer(
    locked: WorkflowTx, resolution_id: str, resolver: Actor, request: ResolutionRequest
) -> None:
    tx = locked.tx
    resolution = reassign_if_groups_are_gone(locked, reviews.get(tx, ResolutionRow, resolution_id))
    call = calls.get(tx, resolution.call_id)
    with votes.auditing_refusals(
        locked, resolution, resolver, outcome=request.outcome, reason=request.reason
    ):
        _check(locked, resolution, resolver, request)
    takes_effect_at = tx.now
    if request.outcome is not Finding.SUCCEEDED and call.deadline:
        # Until then the attempt may still be running, and its result on the way.
        takes_effect_at = max(tx.now, call.deadline + locked.engine.grace)
    resolution = reviews.change_if_open(
        tx,
        ResolutionRow,
        resolution,
        outcome=request.outcome,
        resolver=resolver.name,
        via=resolver.via,
        token_id=decisions.token_of(resolver),
        on_call=members_by_rotation(locked.policy, locked.roster, [resolver.name]),
        reason=request.reason,
        result=as_result(request.result),
        takes_effect_at=takes_effect_at,
        remind_at=None,
        escalate_at=None,
    )
    locked.record(
        Event.RESOLUTION_ANSWERED,
        call,
        actor=resolver,
        attempt=resolution.attempt,
        outcome=request.outcome,
        reason=request.reason,
        takes_effect_at=takes_effect_at.isoformat(),
    )
    if takes_effect_at > tx.now:
        transitions.set_timer(locked, resolution_id, takes_effect_at)
        notifications.show_review(locked, resolution_id)
    else:
        take_effect(locked, resolution)


def take_effect(locked: WorkflowTx, resolution: ResolutionRow) -> None:
    call = calls.get(locked.tx, resolution.call_id)
    resolver = Actor(resolution.resolver or "", resolution.via or Via.SYSTEM, resolution.token_id)
    close_resolution(locked, resolution)
    if resolution.outcome is Finding.SUCCEEDED:
        found = f"No result came back, but {resolver.name} confirmed that it happened"
        mark_succeeded(
            locked,
            call,
            Returned(resolution.result),
            f"{found}: {resolution.reason}",
            actor=resolver,
        )
    elif resolution.outcome is Finding.FAILED:
        found = f"No result came back, and {resolver.name} found that it did not happen"
        mark_failed(locked, call, f"{found}: {resolution.reason}", actor=resolver)
    elif locked.workflow.status is WorkflowStatus.CANCELLED:
        why = "The workflow was cancelled before it could run again."
        request_resolution(locked, call, f"{resolution.cause}\n{why}")
    elif invalid := why_rerun_is_invalid(locked, resolution):
        request_resolution(locked, call, f"{resolution.cause}\n{invalid}")
    else:
        _run_again(locked, call, resolver, resolution.reason)
    settle(locked)


def _check(
    locked: WorkflowTx, resolution: ResolutionRow, resolver: Actor, request: ResolutionRequest
) -> None:
    votes.require_reviewer(locked, resolution, resolver)
    if request.attempt != resolution.attempt:
        raise Conflict(
            f"This is about attempt {resolution.attempt}, not {request.attempt}. Look again.",
            code="stale_attempt",
        )
    if resolution.overtaken_by:
        raise Conflict(f"This is settled. {resolution.overtaken_by}", code="already_resolved")
    if resolution.outcome:
        raise Conflict(
            f"{resolution.resolver} has already answered {resolution.outcome} "
            f"for attempt {resolution.attempt}.",
            code="already_resolved",
        )
    if request.outcome is Finding.RETRY:
        call = calls.get(locked.tx, resolution.call_id)
        votes.require_not_requester(locked, call, resolver)
        if locked.workflow.status is WorkflowStatus.CANCELLED:
            raise Conflict(
                "The workflow was cancelled, so nothing runs again. Say whether it happened.",
                code="cancelled",
            )
        user_messages.require_seen(locked, request.messages_seen)
        # Asking for the rerun is a vote for it, under the old rules and today's.
        proposal = propose_again(locked, call, call.params)
        rules = (
            *reviews.requirements_of(resolution),
            *judge_again(locked, call, proposal).requirements,
        )
        auth_level.require(resolver, proposal.risk_tier, rules, locked.tx.now)


def _run_again(locked: WorkflowTx, call: CallRow, resolver: Actor, reason: str | None) -> None:
    """A gated call needs its quorum again. Asking for the rerun is the first vote."""
    tx = locked.tx
    locked.record(Event.CALL_RETRIED, call, actor=resolver, attempt=call.attempt, reason=reason)
    if call.approval_id is None:
        calls.move(
            tx, call, CallStatus.READY, resolution_id=None, reason=None, start_by=locked.claim_by
        )
        return
    proposal = propose_again(locked, call, call.params)
    verdict = judge_again(locked, call, proposal)
    if verdict.action is Action.DENY:
        call = calls.move(tx, call, CallStatus.READY, resolution_id=None)
        skip(locked, call, ReasonCode.DENIED, denial_reason(verdict))
        return
    verdict = add_earlier_requirements(
        locked, reviews.get(tx, ApprovalRow, call.approval_id), verdict
    )
    approval = ask.request_approval(
        locked,
        call,
        verdict,
        follows=call.approval_id,
        resolution_id=None,
        risk_tier=proposal.risk_tier,
    )
    if reviews.get(tx, ResolutionRow, call.resolution_id).escalated:
        approval = reviews.change_if_open(
            tx, ApprovalRow, approval, **votes.escalation_of(approval)
        )
    votes.cast_vote(locked, approval, resolver, Vote.APPROVED, reason, tx.now)
