"""Asks a tool's preview hook what a call would change, before its reviewers are told of it.

JOINED: Reads a preview's `before` again just ahead of the call, and asks again if it has moved.
"""

from collections.abc import Iterator
from datetime import timedelta

from hitl import jobs
from hitl.app import AnyTool, ToolPart
from hitl.audit import Event
from hitl.engine import notifications
from hitl.engine.admission import ask
from hitl.engine.admission.judge import (
    add_earlier_requirements,
    denial_reason,
    judge_again,
    propose_again,
)
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.outcomes import DidNotHappen, NoResult, Outcome, Returned, Run, run_of
from hitl.engine.settle import settle
from hitl.engine.transitions import skip
from hitl.policy import Action
from hitl.previews import diff_values
from hitl.records import calls, decisions, previews, reviews, search_text
from hitl.records.workflows import by_review
from hitl.schemas.enums import CallStatus, ReasonCode
from hitl.store.tables import ApprovalRow, CallRow, JobRow
from hitl.text import same_json, shorten

NO_HOOK = NoResult("The tool no longer has a preview hook.")
TOO_LATE = NoResult("No worker was free to make it in time.")


def start_hook(engine: Engine, job: JobRow) -> Run | None:
    with engine.lock(by_review(job.key)) as locked:
        jobs.check(locked.tx, job)
        approval = reviews.get(locked.tx, ApprovalRow, job.key)
        tool = engine.tool(locked.workflow, approval.tool)
        if not (tool and tool.has(ToolPart.PREVIEW)):
            store_preview(locked, approval, NO_HOOK)
            return None
        run = run_of(
            locked.workflow, calls.get(locked.tx, approval.call_id), tool, ToolPart.PREVIEW
        )
        jobs.renew(locked.tx, [job], timedelta(seconds=run.timeout) + engine.grace)
        return run


def finish_hook(engine: Engine, job: JobRow, outcome: Outcome) -> None:
    """Closing an approval withdraws this job, so the approval is still pending."""
    with engine.lock(by_review(job.key)) as locked:
        jobs.check(locked.tx, job)
        store_preview(locked, reviews.get(locked.tx, ApprovalRow, job.key), outcome)


def store_preview(locked: WorkflowTx, approval: ApprovalRow, outcome: Outcome) -> ApprovalRow:
    """Stores the preview or its failure, and lets the reviewers be told."""
    tx = locked.tx
    jobs.drop(tx, approval.review_id, jobs.Kind.PREVIEW)
    seen = preview_from(outcome)
    # Whoever edited the params has answered for the state that the card before showed.
    if approval.baseline is not None and decisions.of_approvals(tx, [approval.review_id]):
        seen = seen._replace(baseline=approval.baseline)
    prose = search_text.prose(locked.workflow, calls.get(tx, approval.call_id), seen.preview)
    approval = reviews.change_if_open(
        tx, ApprovalRow, approval, preview_by=None, search_prose=prose, **seen._asdict()
    )
    ask.record_preview(locked, approval)
    calls.change(tx, calls.get(tx, approval.call_id), previewing=False)
    notifications.show_review(locked, approval.review_id)
    settle(locked)
    return approval


def preview_from(outcome: Outcome) -> previews.StoredPreview:
    match outcome:
        case Returned(dict() as preview):
            return previews.StoredPreview(preview, None, preview["before"])
        case Returned():  # Only what is too large or too deep comes back as text.
            return previews.StoredPreview(preview_error="It is too large, or nested too deeply.")
        case NoResult(cause) | DidNotHappen(cause):
            return previews.StoredPreview(preview_error=cause)


_MOST_REPEATS = 2


def calls_to_recheck(
    locked: WorkflowTx, call: CallRow, turn: list[CallRow]
) -> Iterator[tuple[CallRow, ApprovalRow, AnyTool]]:
    """The calls whose `before` must hold for this one to start. Its own is read last.

    A turn stops whole, so before its first start that is all of them.
    """
    is_first = not any(each.attempt for each in turn)
    later = [each for each in turn if is_first and each.position > call.position]
    for each in (*later, call):
        tool = locked.engine.tool(locked.workflow, each.tool)
        # An attempt that is being retried may have moved it.
        if tool and each.approval_id and each.status is CallStatus.READY and not each.retries:
            approval = decisions.tally(locked.tx, each.approval_id).approval
            if approval.baseline is not None:
                yield each, approval, tool


def recheck(locked: WorkflowTx, call: CallRow, approval: ApprovalRow, outcome: Outcome) -> bool:
    """If not, the call has been skipped, or waits for a new approval."""
    seen, was = preview_from(outcome), approval.baseline
    if approval.preview and same_json(seen.baseline, was):
        was = approval.preview["before"]  # After an edit, later voters may have seen another.
    if seen.preview and same_json(seen.baseline, was):
        return True
    if seen.preview:
        moved = [each for each in diff_values(was, seen.baseline) if not each.is_same]
        fields = shorten(", ".join(f"`{each.field or 'before'}`" for each in moved), 300)
        news = f"Its preview's {fields or '`before`'} changed after it was approved"
    else:
        news = "Its preview failed when it was checked again"
    locked.record(Event.CALL_DRIFTED, call, reason=f"{news}.", error=seen.preview_error)
    proposal = propose_again(locked, call, call.params)
    verdict = judge_again(locked, call, proposal)
    if call.drifts >= _MOST_REPEATS:
        why = f"{news}, and reviewers had already been asked again twice. That approval is revoked."
        skip(locked, call, ReasonCode.REVOKED, why)
    elif call.edits and locked.workflow.external:
        # Its caller has previewed the params that it asked for, not those that would run.
        skip(locked, call, ReasonCode.REVOKED, f"{news}. That approval is revoked.")
    elif verdict.action is Action.DENY:
        skip(locked, call, ReasonCode.DENIED, denial_reason(verdict))
    else:
        notifications.update_call(locked, call)
        ask.request_approval(
            locked,
            call,
            add_earlier_requirements(locked, approval, verdict),
            follows=approval.review_id,
            seen=seen._replace(drift={"was": was}),
            drifts=call.drifts + 1,
        )
    return False
