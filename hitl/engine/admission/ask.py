"""Opens and closes approvals, with their cards and timers."""

from datetime import datetime, timedelta
from typing import Any

from hitl import jobs, masks
from hitl.alerts import raise_alert
from hitl.app import ToolPart
from hitl.audit import Event
from hitl.engine import notifications
from hitl.engine.core import WorkflowTx
from hitl.engine.transitions import can_escalate, set_timer
from hitl.policy import Requirement, Schedule, Verdict, unreachable_requirements
from hitl.policy.quorum import roster_without
from hitl.records import calls, previews, reviews, search_text
from hitl.schemas.enums import ApprovalStatus, CallStatus
from hitl.store.tables import ApprovalRow, CallRow


def request_approval(
    locked: WorkflowTx,
    call: CallRow,
    verdict: Verdict,
    *,
    follows: str | None = None,
    replacing: ApprovalRow | None = None,
    seen: previews.StoredPreview | None = None,
    **call_changes: Any,
) -> ApprovalRow:
    """Makes the call wait for a new approval of its params, after `call_changes` if given.

    One that is `replacing` another goes on from where that one's timers had come to.
    Unless told what is `seen`, it keeps the preview of the same params, or asks the hook for one.
    """
    tx, policy = locked.tx, locked.policy
    schedule = policy.schedule(verdict.timers, tx.now, escalates=can_escalate(verdict.requirements))
    if replacing:
        schedule = _carried_over(replacing, schedule)
    escalated = bool(replacing and replacing.escalated)
    preview_by = None
    if seen is None:
        seen, preview_by = _preview_so_far(locked, call, replacing)
    rules = [match.model_dump(exclude_none=True) for match in verdict.matches]
    params = call_changes.get("params", call.params)
    approval = reviews.create(
        tx,
        ApprovalRow,
        call,
        verdict.requirements,
        status=ApprovalStatus.PENDING,
        tool=call.tool,
        params=params,
        search_terms=search_text.terms(call, params),
        search_prose=search_text.prose(locked.workflow, call, seen.preview),
        risk_tier=call_changes.get("risk_tier", call.risk_tier),
        sensitive=call.sensitive,
        preview_by=preview_by,
        **seen._asdict(),
        rules=rules,
        policy_digest=policy.digest,
        escalated=escalated,
        deciders=deciders(verdict.requirements, escalated=escalated),
        requested_by=call.requested_by,
        forkers=locked.workflow.forkers,
        follows=follows,
        warning=_quorum_warning(
            locked, call, verdict.requirements, escalates=escalated or bool(schedule.escalate_at)
        ),
        remind_at=schedule.remind_at,
        escalate_at=schedule.escalate_at,
        expires_at=schedule.expires_at,
        start_within=verdict.timers.start_within,
    )
    calls.move(
        tx,
        call,
        CallStatus.WAITING,
        approval_id=approval.review_id,
        policy_digest=policy.digest,
        previewing=bool(preview_by and not replacing),
        start_by=None,
        reason=None,
        **call_changes,
    )
    locked.record(
        Event.APPROVAL_REQUESTED,
        approval,
        tool=call.tool,
        params=masks.mask_params(approval.params, approval.sensitive),
        risk_tier=approval.risk_tier,
        request=locked.workflow.request or None,
        latest_message=call.latest_message,
        rules=[match.for_audit() for match in verdict.matches],
        totals=[m.reason for m in verdict.matches if m.reason != m.for_audit()["reason"]] or None,
        requirements=approval.requirements,
        policy_digest=policy.digest,
        expires_at=approval.expires_at.isoformat(),
        follows=follows,
        warning=approval.warning,
    )
    if approval.warning:
        detail = f"{approval.review_id} in workflow {call.workflow_id}: {approval.warning}"
        raise_alert(tx, call.tenant, "An approval cannot reach its quorum", detail)
    record_preview(locked, approval)
    first = jobs.Kind.PREVIEW if preview_by else jobs.Kind.CARD
    jobs.enqueue(tx, first, approval.review_id, tenant=approval.tenant)
    # In a new turn, no card is drawn until all of its calls are there.
    if call.approval_id or call.status is not CallStatus.WAITING:
        notifications.update_siblings(locked, call)
    set_approval_timer(locked, approval)
    return approval


def record_preview(locked: WorkflowTx, approval: ApprovalRow) -> None:
    if approval.preview or approval.preview_error:
        shown = previews.shown(approval, locked.workflow.secrets)
        locked.record(
            Event.APPROVAL_PREVIEWED, approval, preview=shown, error=approval.preview_error
        )


def deciders(requirements: tuple[Requirement, ...], *, escalated: bool) -> list[str]:
    stand_ins = {each.stand_in for each in requirements if escalated and each.stand_in}
    return sorted({each.group for each in requirements} | stand_ins)


def set_approval_timer(locked: WorkflowTx, approval: ApprovalRow) -> None:
    times = approval.preview_by, approval.remind_at, approval.escalate_at, approval.expires_at
    set_timer(locked, approval.review_id, *times)


def _preview_so_far(
    locked: WorkflowTx, call: CallRow, replacing: ApprovalRow | None
) -> tuple[previews.StoredPreview, datetime | None]:
    """And, if the hook is to be asked, how long the card waits for it."""
    if call.approval_id and not replacing:
        return previews.carried_over(reviews.get(locked.tx, ApprovalRow, call.approval_id)), None
    seen = previews.StoredPreview(baseline=replacing and replacing.baseline)
    tool = locked.engine.tool(locked.workflow, call.tool)
    if not (tool and tool.has(ToolPart.PREVIEW)):
        return seen, None
    patience = timedelta(seconds=tool.timeout_of(ToolPart.PREVIEW)) + locked.engine.lease
    return seen, locked.tx.now + patience


def _carried_over(old: ApprovalRow, fresh: Schedule) -> Schedule:
    """An edit buys no time, but may bring in the first rule that has a group to escalate to."""
    escalate_at = None if old.escalated else old.escalate_at or fresh.escalate_at
    in_time = escalate_at and escalate_at < old.expires_at
    return Schedule(old.remind_at, escalate_at if in_time else None, old.expires_at)


def _quorum_warning(
    locked: WorkflowTx, call: CallRow, requirements: tuple[Requirement, ...], *, escalates: bool
) -> str | None:
    requester, forkers = call.requested_by, locked.workflow.forkers
    roster = roster_without(locked.roster, forkers)
    short = unreachable_requirements(requirements, roster, requester=requester, escalates=escalates)
    if not short:
        return None
    needs = " and ".join(f"{each.quorum} from {each.group}" for each in short)
    askers = " and ".join(dict.fromkeys(filter(None, [requester, *forkers])))
    excluded = f" ({askers} asked, so cannot)" if askers else ""
    return (
        f"This cannot be approved as things stand: it needs {needs}, and too few people may "
        f"vote{excluded}. Add a reviewer to the policy before it expires."
    )
