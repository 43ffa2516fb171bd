"""Ends a call that has not started.

JOINED: A call with no result: its reconcile hook is asked, and then its reviewers.
"""

from datetime import datetime
from typing import Any

from hitl import jobs, masks
from hitl.alerts import raise_alert
from hitl.app import ToolPart
from hitl.audit import SYSTEM, Actor, Event
from hitl.engine import notifications
from hitl.engine.core import WorkflowTx
from hitl.engine.outcomes import Returned
from hitl.policy import Requirement
from hitl.records import calls, reviews
from hitl.schemas.enums import ApprovalStatus, CallStatus, ReasonCode, RiskTier
from hitl.store.tables import ApprovalRow, CallRow, ResolutionRow


def skip(
    locked: WorkflowTx, call: CallRow, code: ReasonCode, reason: str, *, actor: Actor = SYSTEM
) -> CallRow:
    cancel_approval(locked, call, reason)
    if call.retries and call.risk_tier is not RiskTier.LOW:
        # Saying "not run" would be a guess: an earlier attempt left no result.
        return mark_unknown(
            locked, call, f"An attempt left no result, and is not retried. {reason}"
        )
    call = calls.move(locked.tx, call, CallStatus.SKIPPED, reason_code=code, reason=reason)
    locked.record(Event.CALL_SKIPPED, call, actor=actor, reason_code=code, reason=reason)
    notifications.update_call(locked, call)
    return call


def cancel_approval(locked: WorkflowTx, call: CallRow, reason: str) -> None:
    if call.status is CallStatus.WAITING and call.approval_id:
        approval = reviews.get(locked.tx, ApprovalRow, call.approval_id)
        if approval.status is ApprovalStatus.PENDING:
            close_approval(locked, approval, ApprovalStatus.CANCELLED, reason=reason)


def mark_unknown(
    locked: WorkflowTx, call: CallRow, cause: str, *, reconcile: bool = True, **changes: Any
) -> CallRow:
    call = calls.move(
        locked.tx, call, CallStatus.UNKNOWN, reason=cause, resolution_id=None, retries=0, **changes
    )
    locked.record(Event.CALL_UNKNOWN, call, attempt=call.attempt, error=cause)
    notifications.update_call(locked, call)
    tool = locked.engine.tool(locked.workflow, call.tool)
    if reconcile and tool and tool.has(ToolPart.RECONCILE):
        jobs.enqueue(locked.tx, jobs.Kind.RECONCILE, call.call_id, tenant=call.tenant)
        return call
    return request_resolution(locked, call, cause)


def request_resolution(locked: WorkflowTx, call: CallRow, cause: str) -> CallRow:
    tx, policy = locked.tx, locked.policy
    requirements = _reviewers_of(locked, call)
    schedule = policy.schedule(
        policy.default_timers, tx.now, expires=False, escalates=can_escalate(requirements)
    )
    resolution = reviews.create(
        tx,
        ResolutionRow,
        call,
        requirements,
        attempt=call.attempt,
        cause=cause,
        remind_at=schedule.remind_at,
        escalate_at=schedule.escalate_at,
    )
    groups = sorted({each.group for each in requirements})
    locked.record(Event.RESOLUTION_REQUESTED, call, attempt=call.attempt, groups=groups)
    notifications.show_review(locked, resolution.review_id)
    set_timer(locked, resolution.review_id, resolution.remind_at, resolution.escalate_at)
    return calls.change(tx, call, resolution_id=resolution.review_id, reason=cause)


def reassign_if_groups_are_gone(locked: WorkflowTx, resolution: ResolutionRow) -> ResolutionRow:
    """It never expires, so once the policy has lost all of its groups it goes to the default."""
    groups = {each.group for each in reviews.requirements_of(resolution)}
    if resolution.closed_at or groups & locked.policy.groups.keys():
        return resolution
    default = [locked.policy.default_requirement.model_dump(mode="json")]
    return reviews.change_if_open(locked.tx, ResolutionRow, resolution, requirements=default)


def close_resolution(locked: WorkflowTx, resolution: ResolutionRow, **changes: Any) -> None:
    tx = locked.tx
    reviews.change_if_open(tx, ResolutionRow, resolution, closed_at=tx.now, **changes)
    locked.end_wait(resolution, "OVERTAKEN" if "overtaken_by" in changes else "ANSWERED")
    jobs.drop(tx, resolution.review_id, jobs.Kind.TIMER, jobs.Kind.REMINDER)
    notifications.show_review(locked, resolution.review_id)


def withdraw_resolution(locked: WorkflowTx, call: CallRow, why: str) -> None:
    """Withdraws the question about an unknown call, which something else has answered."""
    if call.resolution_id is None:
        jobs.drop(locked.tx, call.call_id, jobs.Kind.RECONCILE)
        return
    resolution = reviews.get(locked.tx, ResolutionRow, call.resolution_id)
    close_resolution(locked, resolution, overtaken_by=why)
    locked.record(Event.RESOLUTION_OVERTAKEN, call, attempt=call.attempt, reason=why)


def _reviewers_of(locked: WorkflowTx, call: CallRow) -> tuple[Requirement, ...]:
    """Those who were asked to approve it, if their group still exists; or else the default."""
    asked: tuple[Requirement, ...] = ()
    if call.approval_id:
        asked = reviews.requirements_of(reviews.get(locked.tx, ApprovalRow, call.approval_id))
    still_there = tuple(each for each in asked if each.group in locked.policy.groups)
    return still_there or (locked.policy.default_requirement,)


def close_approval(
    locked: WorkflowTx,
    approval: ApprovalRow,
    status: ApprovalStatus,
    *,
    actor: Actor = SYSTEM,
    **details: Any,
) -> ApprovalRow:
    tx = locked.tx
    approval = reviews.change_if_open(
        tx, ApprovalRow, approval, status=status, closed_at=tx.now, preview_by=None
    )
    locked.record(Event(f"approval.{status.lower()}"), approval, actor=actor, **details)
    locked.end_wait(approval, status.value)
    jobs.drop(tx, approval.review_id, jobs.Kind.TIMER, jobs.Kind.REMINDER, jobs.Kind.PREVIEW)
    # The card that it replaced promised a new one, which its preview may have held back.
    (notifications.show_review if approval.follows else notifications.update_review)(
        locked, approval.review_id
    )
    return approval


def can_escalate(requirements: tuple[Requirement, ...]) -> bool:
    return any(each.escalate_to for each in requirements)


def set_timer(locked: WorkflowTx, review_id: str, *times: datetime | None) -> None:
    """One job serves all of a review's timers: it is due at the first."""
    if first := min(filter(None, times), default=None):
        jobs.enqueue(
            locked.tx, jobs.Kind.TIMER, review_id, tenant=locked.workflow.tenant, due_at=first
        )


def mark_succeeded(
    locked: WorkflowTx,
    call: CallRow,
    returned: Returned,
    note: str | None = None,
    *,
    actor: Actor = SYSTEM,
    **changes: Any,
) -> None:
    result = returned.result
    call = calls.move(locked.tx, call, CallStatus.SUCCEEDED, result=result, reason=note, **changes)
    shown = learn_result_secrets(locked, call, returned)
    locked.record(
        Event.CALL_SUCCEEDED, call, actor=actor, attempt=call.attempt, result=shown, reason=note
    )
    notifications.update_call(locked, call)


def learn_result_secrets(locked: WorkflowTx, call: CallRow, returned: Returned) -> Any:
    """Returns the result with its sensitive parts hidden. From now on their echoes are masked."""
    found = returned.secrets
    if found is None:
        found = masks.secrets_in_result(returned.result, call.sensitive_result)
    known = locked.workflow.secrets
    if masks.ALL_TEXT not in known and not set(found) <= set(known):
        if masks.exceeds_secret_limits([*known, *found]):
            found = [masks.ALL_TEXT]
            raise_alert(
                locked.tx,
                call.tenant,
                f"`{call.tool}` returned too many sensitive values to mask one by one",
                f"All free text of workflow {call.workflow_id} is now masked. Params are still "
                "shown. Have the tool return fewer values, or mark fewer keys as sensitive.",
            )
        locked.learn_secrets(found)
    return masks.mask_result(returned.result, call.sensitive_result)


def mark_failed(
    locked: WorkflowTx, call: CallRow, reason: str, *, actor: Actor = SYSTEM, **changes: Any
) -> None:
    call = calls.move(locked.tx, call, CallStatus.FAILED, reason=reason, **changes)
    locked.record(Event.CALL_FAILED, call, actor=actor, attempt=call.attempt, error=reason)
    notifications.update_call(locked, call)


def is_past_start_deadline(locked: WorkflowTx, call: CallRow) -> bool:
    return call.start_by is not None and locked.tx.now >= call.start_by


def revoke_late_call(locked: WorkflowTx, call: CallRow) -> None:
    late = f"but had not started by {call.start_by:%Y-%m-%d %H:%M} UTC."
    approved = f"It was approved, {late} That approval is revoked."
    skip(
        locked,
        call,
        ReasonCode.REVOKED,
        approved if call.approval_id else f"It was allowed, {late}",
    )
