"""Makes sure that whoever lets a call run has seen what the user sent while it waited."""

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
from hitl.engine.settle import open_turn
from hitl.engine.transitions import mark_unknown, skip
from hitl.errors import Conflict, PolicyError
from hitl.policy import Action
from hitl.records import calls, decisions, reviews, waiting_messages
from hitl.schemas.enums import CallStatus, Finding, ReasonCode
from hitl.store.tables import ApprovalRow, CallRow, ResolutionRow
from hitl.text import shorten, single_line

# A refusal must fit in a short chat message.
_QUOTED_MESSAGES = 3
_QUOTED_CHARS = 270


def require_seen(locked: WorkflowTx, seen: int | None) -> None:
    """Refuses an answer in favour that was given with only the first `seen` messages in view."""
    if seen is None:
        return
    waiting = waiting_messages.of_workflows(locked.tx, [locked.workflow])[locked.workflow.key]
    if unseen := waiting[seen:]:
        latest = unseen[-_QUOTED_MESSAGES:]
        quotes = " ".join(
            f"“{shorten(single_line(m), _QUOTED_CHARS // len(latest))}”" for m in latest
        )
        count = "a message" if len(unseen) == 1 else f"{len(unseen)} messages"
        raise Conflict(
            f"The user has sent {count} that you had not been shown. "
            f"Look at the request again, then answer. They wrote: {quotes}",
            code="unseen_messages",
        )


def reopen_reviews(locked: WorkflowTx) -> None:
    """After a new message, takes back every yes that has not yet started a call."""
    for call_id in [each.call_id for each in open_turn(locked)]:
        call = calls.get(locked.tx, call_id)
        if call.status is CallStatus.WAITING and call.approval_id:
            _drop_votes(locked, reviews.get(locked.tx, ApprovalRow, call.approval_id))
        # An idempotent call that is being retried may have taken effect, so it is seen through.
        elif call.status is CallStatus.READY and call.approval_id and not call.retries:
            _ask_again(locked, call, reviews.get(locked.tx, ApprovalRow, call.approval_id))
        elif call.status is CallStatus.READY and call.attempt and not call.retries:
            _reopen_rerun(locked, call)
        elif call.status is CallStatus.UNKNOWN and call.resolution_id:
            _drop_rerun(locked, reviews.get(locked.tx, ResolutionRow, call.resolution_id))


def _drop_votes(locked: WorkflowTx, approval: ApprovalRow) -> None:
    if voters := decisions.drop_all(locked.tx, approval):
        reviews.change_if_open(locked.tx, ApprovalRow, approval, clicks_awaited_since=None)
        _tell_of_dropped(locked, approval, voters)
    notifications.show_review(locked, approval.review_id)


def _ask_again(locked: WorkflowTx, call: CallRow, approved: ApprovalRow) -> None:
    try:
        verdict = judge_again(locked, call, propose_again(locked, call, call.params))
    except PolicyError:
        why = "The user sent a message after it was approved, and nobody could be asked again."
        skip(locked, call, ReasonCode.REVOKED, why)
        return
    if verdict.action is Action.DENY:
        skip(locked, call, ReasonCode.DENIED, denial_reason(verdict))
        return
    voters = [vote.approver for vote in decisions.of_approvals(locked.tx, [approved.review_id])]
    locked.record(Event.DECISION_OUTDATED, approved, voters=voters)
    notifications.update_call(locked, call)
    ask.request_approval(
        locked,
        call,
        add_earlier_requirements(locked, approved, verdict),
        follows=approved.review_id,
    )


def _reopen_rerun(locked: WorkflowTx, call: CallRow) -> None:
    """For a call that needed no approval, and is about to run again on one reviewer's word."""
    if resolution := reviews.rerun_request(locked.tx, call):
        locked.record(Event.DECISION_OUTDATED, resolution, voters=[resolution.resolver or ""])
        cause = f"{resolution.cause}\nThe user sent a message before it could run again."
        mark_unknown(locked, call, cause, reconcile=False, start_by=None)


def _drop_rerun(locked: WorkflowTx, resolution: ResolutionRow) -> None:
    """A request to run a call again waits until the earlier attempt can no longer be running."""
    if resolution.outcome is Finding.RETRY:
        answer = dict.fromkeys(("outcome", "resolver", "via", "reason", "takes_effect_at"))
        reviews.change_if_open(locked.tx, ResolutionRow, resolution, **answer)
        _tell_of_dropped(locked, resolution, [resolution.resolver or ""])
    notifications.show_review(locked, resolution.review_id)


def _tell_of_dropped(locked: WorkflowTx, review: reviews.Review, voters: list[str]) -> None:
    """They believe that they are done, and an updated card notifies nobody."""
    locked.record(Event.DECISION_OUTDATED, review, voters=voters)
    notifications.remind_again(locked, review.review_id)
