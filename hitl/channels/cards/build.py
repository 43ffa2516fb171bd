"""The sentences on a card.

JOINED: Builds a review's card from its present state.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC
from typing import cast

import sqlalchemy as sa

from hitl import masks
from hitl.app.external_schema import described_properties
from hitl.audit import Event
from hitl.channels.cards.model import Card, Choice, Fact
from hitl.engine import Engine
from hitl.engine.reviews import auth_level
from hitl.engine.reviews import votes as vote_reviews
from hitl.engine.reviews.edit import schema_for_editing
from hitl.identity import roster
from hitl.records import (
    calls,
    clicks,
    decisions,
    forks,
    previews,
    reviews,
    waiting_messages,
    workflows,
)
from hitl.schemas.enums import ApprovalStatus, CallStatus, Finding, WorkflowStatus
from hitl.store.tables import (
    ApprovalRow,
    AuditEventRow,
    CallRow,
    DecisionRow,
    ResolutionRow,
    WorkflowRow,
)
from hitl.store.transaction import Tx
from hitl.text import single_line, to_json
from hitl.views import approval_history
from hitl.views.approvals import siblings_of

_PURGED_NOTE = "Its workflow was purged, so its params and context are gone."

_FINDINGS = {
    Finding.SUCCEEDED: "said that it happened",
    Finding.FAILED: "said that it did not happen",
    Finding.RETRY: "asked to run it again",
}


def _describe_closed_approval(tx: Tx, approval: ApprovalRow, call: CallRow) -> str:
    """What came of a closed approval."""
    match approval.status:
        case ApprovalStatus.REJECTED:
            return "The call was not run."
        case ApprovalStatus.EXPIRED:
            return "This expired before it was decided. The call was not run."
        case ApprovalStatus.CANCELLED:
            return f"This was withdrawn. {single_line(call.reason or '')}".strip()
        case ApprovalStatus.SUPERSEDED:
            return f"Edited by {decisions.editor_of(tx, approval)}. A new card has the new params."
    if call.approval_id != approval.review_id:
        return "The call needed approval again, and has a new card."
    if call.status is CallStatus.READY and call.checkpoint_id is None and not call.reason:
        return "Approved: the agent that asked may now run the call."
    if call.status is CallStatus.READY and not call.retries:
        return _describe_delay(call, calls.others_in_turn(tx, call)) or _describe_outcome(call)
    return _describe_outcome(call)


def _describe_dropped_votes(
    tx: Tx, approval: ApprovalRow, votes: list[DecisionRow]
) -> Iterator[str]:
    events = decisions.outdated(tx, [approval.review_id])
    voters = {voter for event in events for voter in event.data["voters"]}
    for voter in sorted(voters - {vote.approver for vote in votes}):
        yield f"{voter} approved before the user wrote, and must answer again."


def _describe_revoked_votes(tx: Tx, approval: ApprovalRow) -> Iterator[str]:
    for vote in decisions.tally(tx, approval.review_id).revoked:
        yield f"The vote of {vote.approver} no longer counts: its token was revoked."


def _describe_outcome(call: CallRow) -> str:
    reason = single_line(call.reason or "")
    match call.status:
        case CallStatus.SUCCEEDED:
            return f"The call succeeded. {reason}".strip()
        case CallStatus.FAILED:
            return f"The call failed. {reason}"
        case CallStatus.SKIPPED:
            return f"The call was skipped. {reason}"
        case CallStatus.UNKNOWN:
            return f"The call's outcome is unknown. {reason}"
        case _:
            return f"Processing: the call has not finished yet. {reason}".strip()


def _describe_resolution(resolution: ResolutionRow) -> Iterator[str]:
    if resolution.outcome:
        reason = single_line(resolution.reason or "")
        yield f"{resolution.resolver} {_FINDINGS[resolution.outcome]}: {reason}"
    if resolution.overtaken_by:
        yield resolution.overtaken_by
    elif resolution.takes_effect_at and not resolution.closed_at:
        yield (
            f"That takes effect at {resolution.takes_effect_at:%H:%M:%S} UTC, "
            "when the attempt can no longer be running."
        )


def _describe_delay(call: CallRow, others: list[CallRow]) -> str | None:
    """What keeps an approved call from starting."""
    if any(each.status is CallStatus.WAITING for each in others):
        return "Waiting: the call starts once the rest of its turn is approved."
    if any(each.status is CallStatus.UNKNOWN for each in others):
        return "Waiting: the call starts once the outcome of another in its turn is known."
    for each in (call, *others):
        # Until it has been tried, only a hold gives a ready call a reason.
        if each.status is CallStatus.READY and each.reason and not each.retries:
            which = "the hold" if each is call else f"the hold on {each.tool}, earlier in its turn,"
            return f"On hold: the call starts once {which} is released. {single_line(each.reason)}"
    return None


def read_card(tx: Tx, engine: Engine, review_id: str) -> Card:
    """Read it in a snapshot, or its parts may be of different moments."""
    review = reviews.get_by_id(tx, review_id)
    call = calls.get(tx, review.call_id)
    workflow = workflows.get(tx, review.workflow_key)
    requirements = reviews.requirements_of(review)
    escalated = requirements if review.escalated else ()
    groups = tuple(dict.fromkeys(each.group for each in requirements))
    metadata = masks.scrub(masks.mask_params(call.labels, call.sensitive), workflow.secrets)
    background = (
        Fact("Agent", call.agent or ""),
        Fact("The request", workflow.request),
        Fact("The user's latest message", call.latest_message or ""),
        Fact("The agent's reasoning", call.reasoning),
        Fact("Metadata", to_json(metadata) if metadata else ""),
    )
    # A closed card asks nothing, but after a cancel a message may be why it closed.
    has_messages = not review.closed_at or workflow.status is WorkflowStatus.CANCELLED
    waiting = waiting_messages.of_call(tx, workflow, call) if has_messages else []
    card = Card(
        kind=reviews.ReviewKind.of(review_id),
        review_id=review_id,
        call_id=call.call_id,
        tenant=review.tenant,
        workflow_id=review.workflow_id,
        requested_by=call.requested_by,
        title=call.tool,
        tool=call.tool,
        params=masks.mask_params(call.params, call.sensitive),
        target=masks.scrub(call.target, workflow.secrets),
        sensitive=frozenset(call.sensitive),
        risk_tier=call.risk_tier,
        facts=tuple(fact for fact in background if fact.text.strip()),
        status=(),
        groups=groups,
        escalated_to=tuple(dict.fromkeys(filter(None, (each.escalate_to for each in escalated)))),
        deciders=frozenset(groups).union(filter(None, (each.stand_in for each in escalated))),
        waiting_messages=tuple(waiting),
        forks=tuple(forks.shown_history(workflow)),
        processing=not review.closed_at and bool(clicks.unhandled(tx, review_id)),
    )
    if reviews.is_approval(review_id):
        card = _approval_card(tx, engine, card, cast(ApprovalRow, review), call, workflow)
    else:
        card = _resolution_card(tx, engine, card, cast(ResolutionRow, review), call, workflow)
    if workflow.purged_at:
        said = (*card.status, _PURGED_NOTE)
        card = replace(card, earlier=None, status=said, is_purged=True, is_sequel=False)
    facts = (Fact(each.label, masks.scrub(each.text, workflow.secrets)) for each in card.facts)
    status = masks.scrub(list(card.status), workflow.secrets)
    return replace(card, facts=tuple(facts), status=tuple(status))


def _approval_card(
    tx: Tx, engine: Engine, card: Card, approval: ApprovalRow, call: CallRow, workflow: WorkflowRow
) -> Card:
    votes = decisions.of_approvals(tx, [approval.review_id])
    earlier = reviews.get(tx, ApprovalRow, approval.follows) if approval.follows else None
    rules = "\n".join(f"{rule['name']}: {rule['reason']}" for rule in approval.rules)
    secrets = workflow.secrets
    card = replace(
        card,
        params=masks.mask_params(approval.params, approval.sensitive),
        schema=schema_for_editing(tx, engine, workflow, call),
        preview=previews.shown(approval, secrets),
        preview_error=masks.scrub(approval.preview_error, secrets),
        previewing=bool(approval.preview_by),
        earlier=approval_history.of(tx, [approval], {workflow.key: secrets}).get(
            approval.review_id
        ),
        risk_tier=approval.risk_tier,
        facts=(Fact("Why it needs approval", rules), *card.facts),
        status=tuple(approval_history.vote(each, secrets) for each in votes),
        is_sequel=earlier is not None and earlier.call_id == call.call_id,
    )
    if approval.status is not ApprovalStatus.PENDING:
        title = f"{approval.status.title()}: {call.tool}"
        return replace(
            card, title=title, status=(*card.status, _describe_closed_approval(tx, approval, call))
        )

    members = roster.read(tx, engine.policies.for_tenant(approval.tenant))
    quorums = list(vote_reviews.quorums(approval, members, votes))
    progress = ", and ".join(quorum.progress for quorum, _ in quorums)
    dropped = _describe_dropped_votes(tx, approval, votes) if card.waiting_messages else ()
    revoked = _describe_revoked_votes(tx, approval)
    editable = (
        card.schema and not call.attempt and (approval.params or described_properties(card.schema))
    )
    return replace(
        card,
        title=f"Approval needed: {call.tool}",
        status=(*card.status, *dropped, *revoked, f"Approvals: {progress}."),
        siblings=tuple(siblings_of(tx, [call])[call.call_id]),
        choices=(Choice.APPROVE, Choice.REJECT, *([Choice.EDIT] if editable else [])),
        needs_reason=vote_reviews.needs_reason(approval),
        awaited=tuple(sorted({person for _, awaited in quorums for person in awaited})),
        sign_in_demand=auth_level.demand(reviews.requirements_of(approval)),
        warning=approval.warning,
        expires_at=approval.expires_at,
    )


def _resolution_card(
    tx: Tx,
    engine: Engine,
    card: Card,
    resolution: ResolutionRow,
    call: CallRow,
    workflow: WorkflowRow,
) -> Card:
    known = [Fact("What is known", resolution.cause), Fact("Idempotency key", call.idempotency_key)]
    if starts := _describe_start_times(tx, resolution):
        known.insert(1, Fact("When it started", starts))
    subject = f"{call.tool}, attempt {resolution.attempt}"
    card = replace(card, facts=(*known, *card.facts), attempt=resolution.attempt)
    if call.approval_id:
        approved = reviews.get(tx, ApprovalRow, call.approval_id)
        card = replace(card, preview=previews.shown(approved, workflow.secrets))
    if resolution.closed_at or resolution.outcome:
        return replace(
            card, title=f"Resolved: {subject}", status=tuple(_describe_resolution(resolution))
        )
    members = roster.read(tx, engine.policies.for_tenant(resolution.tenant))
    awaited = vote_reviews.reviewers(resolution, members)
    return replace(
        card,
        title=f"Outcome unknown: {subject}",
        status=(
            f"Attempt {resolution.attempt} may or may not have taken effect. Someone in "
            f"{' or '.join(card.groups)} must find out. Until then the workflow waits.",
        ),
        choices=(Choice.IT_HAPPENED, Choice.IT_DID_NOT_HAPPEN, Choice.RUN_AGAIN),
        needs_reason=True,
        awaited=tuple(sorted(awaited)),
    )


def _describe_start_times(tx: Tx, resolution: ResolutionRow) -> str:
    """Of the earlier attempts too, which may have taken effect. A restore may have lost any."""
    events = tx.all(
        sa.select(AuditEventRow)
        .filter_by(tenant=resolution.tenant, workflow_id=resolution.workflow_id)
        .filter_by(call_id=resolution.call_id, event=Event.CALL_STARTED)
        .order_by(AuditEventRow.seq.desc())
    )
    return "\n".join(
        f"Attempt {each.data['attempt']}: {each.at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        for each in events
        if each.data["attempt"] <= resolution.attempt
    )
