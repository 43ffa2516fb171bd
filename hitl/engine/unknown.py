"""A call with no result: its reconcile hook is asked, and then its reviewers."""

from typing import Any

from hitl import jobs
from hitl.app import Part
from hitl.approvals import reviews
from hitl.audit import Event
from hitl.calls import records as calls
from hitl.engine import asking, cards
from hitl.engine.core import Locked
from hitl.policy import Requirement
from hitl.schemas.enums import CallStatus
from hitl.store.tables import ApprovalRow, CallRow, ResolutionRow


def lose_track(
    locked: Locked, call: CallRow, cause: str, *, reconcile: bool = True, **changes: Any
) -> CallRow:
    call = calls.move(
        locked.tx, call, CallStatus.UNKNOWN, reason=cause, resolution_id=None, retries=0, **changes
    )
    locked.record(Event.CALL_UNKNOWN, call, attempt=call.attempt, error=cause)
    cards.refresh(locked, call)
    tool = locked.engine.tool(locked.workflow, call.tool)
    if reconcile and tool and tool.has(Part.RECONCILE):
        jobs.enqueue(locked.tx, jobs.Kind.RECONCILE, call.call_id, tenant=call.tenant)
        return call
    return ask_reviewers(locked, call, cause)


def ask_reviewers(locked: Locked, call: CallRow, cause: str) -> CallRow:
    tx, policy = locked.tx, locked.policy
    requirements = _reviewers_of(locked, call)
    schedule = policy.schedule(
        policy.default_timers, tx.now, expires=False, escalates=asking.escalates(requirements)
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
    cards.show(locked, resolution.review_id)
    asking.set_timer(locked, resolution.review_id, resolution.remind_at, resolution.escalate_at)
    return calls.change(tx, call, resolution_id=resolution.review_id, reason=cause)


def keep_answerable(locked: Locked, resolution: ResolutionRow) -> ResolutionRow:
    """It never expires, so once the policy has lost all of its groups it goes to the default."""
    groups = {each.group for each in reviews.requirements_of(resolution)}
    if resolution.closed_at or groups & locked.policy.groups.keys():
        return resolution
    default = [locked.policy.default_requirement.model_dump(mode="json")]
    return reviews.change_if_open(locked.tx, ResolutionRow, resolution, requirements=default)


def close_resolution(locked: Locked, resolution: ResolutionRow, **changes: Any) -> None:
    tx = locked.tx
    reviews.change_if_open(tx, ResolutionRow, resolution, closed_at=tx.now, **changes)
    locked.end_wait(resolution, "OVERTAKEN" if "overtaken_by" in changes else "ANSWERED")
    jobs.drop(tx, resolution.review_id, jobs.Kind.TIMER, jobs.Kind.REMINDER)
    cards.show(locked, resolution.review_id)


def stop_asking(locked: Locked, call: CallRow, why: str) -> None:
    """Withdraws the question about an unknown call, which something else has answered."""
    if call.resolution_id is None:
        jobs.drop(locked.tx, call.call_id, jobs.Kind.RECONCILE)
        return
    resolution = reviews.get(locked.tx, ResolutionRow, call.resolution_id)
    close_resolution(locked, resolution, overtaken_by=why)
    locked.record(Event.RESOLUTION_OVERTAKEN, call, attempt=call.attempt, reason=why)


def _reviewers_of(locked: Locked, call: CallRow) -> tuple[Requirement, ...]:
    """Those who were asked to approve it, if their group still exists; or else the default."""
    asked: tuple[Requirement, ...] = ()
    if call.approval_id:
        asked = reviews.requirements_of(reviews.get(locked.tx, ApprovalRow, call.approval_id))
    still_there = tuple(each for each in asked if each.group in locked.policy.groups)
    return still_there or (locked.policy.default_requirement,)
