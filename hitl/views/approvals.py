"""A turn stops whole, so an approval holds back, and then releases, more than its own call."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import array

from hitl import masks
from hitl.engine.reviews import votes as vote_reviews
from hitl.errors import PolicyError
from hitl.identity import roster
from hitl.policy import Policies, Roster
from hitl.previews import render_preview
from hitl.records import decisions, forks, previews, reviews, waiting_messages
from hitl.schemas.enums import NOT_STARTED, ApprovalStatus, RiskTier
from hitl.schemas.resources import Approval, Decision, History, Page, Rule, Sibling
from hitl.store.tables import ApprovalRow, CallRow, DecisionRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.views import approval_history
from hitl.views.access import asked_by
from hitl.views.masking import scrubbed
from hitl.views.paging import PageRequest, matching, require


def get_approval(tx: Tx, policies: Policies, tenant: str, approval_id: str) -> Approval:
    rows = matching(ApprovalRow, tenant, review_id=approval_id)
    row = require(tx, rows, f"approval {approval_id}")
    return approvals_of(tx, _members(tx, policies, tenant), [row])[0]


def list_approvals(
    tx: Tx,
    policies: Policies,
    tenant: str,
    window: PageRequest,
    *,
    status: ApprovalStatus | None = None,
    reviewer: str | None = None,
) -> Page[Approval]:
    """With `reviewer`: those that they may vote on now, or might have in the `status` given."""
    members = _members(tx, policies, tenant)
    if reviewer:
        status = status or ApprovalStatus.PENDING
    chosen = matching(ApprovalRow, tenant, status=status)
    # Nobody is told of one whose preview is still being made.
    chosen = chosen.where(ApprovalRow.preview_by.is_(None))
    if reviewer:
        groups = [name for name, people in members.items() if reviewer in people]
        chosen = chosen.where(
            ApprovalRow.deciders.overlap(array(groups, type_=sa.Text)) if groups else sa.false(),
            ~asked_by(reviewer),
        )
    if reviewer and status is ApprovalStatus.PENDING:
        # `closed_at` says no more than the status, but is what the index of deciders goes by.
        chosen = chosen.where(ApprovalRow.closed_at.is_(None), ~decisions.voted(reviewer))
    rows, cursor = window.read(tx, chosen, ApprovalRow.seq, newest_first=True)
    return Page(items=approvals_of(tx, members, rows), next=cursor)


def approvals_of(tx: Tx, members: Roster, rows: list[ApprovalRow]) -> list[Approval]:
    votes = defaultdict(list)
    for vote in decisions.of_approvals(tx, [row.review_id for row in rows]):
        votes[vote.approval_id].append(vote)
    call_ids, keys = {row.call_id for row in rows}, {row.workflow_key for row in rows}
    calls = {
        call.call_id: call
        for call in tx.all(sa.select(CallRow).where(CallRow.call_id.in_(call_ids)))
    }
    owners = {
        each.key: each for each in tx.all(sa.select(WorkflowRow).where(WorkflowRow.key.in_(keys)))
    }
    # With no params to compare, it would say that they have not changed.
    whole = [row for row in rows if not owners[row.workflow_key].purged_at]
    histories = approval_history.of(tx, whole, {key: each.secrets for key, each in owners.items()})
    siblings = siblings_of(tx, [calls[row.call_id] for row in rows if not row.closed_at])
    waiting = waiting_messages.of_workflows(tx, owners.values())
    return [
        _approval_of(
            row,
            members,
            votes[row.review_id],
            call=calls[row.call_id],
            workflow=owners[row.workflow_key],
            before=histories.get(row.review_id),
            siblings=[] if row.closed_at else siblings[row.call_id],
            waiting=waiting[row.workflow_key],
        )
        for row in rows
    ]


def _approval_of(
    row: ApprovalRow,
    members: Roster,
    votes: list[DecisionRow],
    *,
    call: CallRow,
    workflow: WorkflowRow,
    before: approval_history.EarlierApproval | None,
    siblings: list[Sibling],
    waiting: list[str],
) -> Approval:
    pending = row.status is ApprovalStatus.PENDING
    params, secrets = masks.mask_params(row.params, row.sensitive), workflow.secrets
    return Approval(
        approval_id=row.review_id,
        workflow_id=row.workflow_id,
        tenant=row.tenant,
        call_id=row.call_id,
        tool=row.tool,
        params=params,
        target=masks.scrub(call.target, secrets),
        risk_tier=row.risk_tier,
        status=row.status,
        rules=[
            Rule(name=rule["name"], reason=masks.scrub(rule["reason"], secrets))
            for rule in row.rules
        ],
        agent=call.agent or workflow.agent,
        metadata=masks.scrub(masks.mask_params(call.labels, call.sensitive), secrets),
        request=masks.scrub(workflow.request, secrets),
        latest_message=masks.scrub(call.latest_message, secrets),
        waiting_messages=waiting if waiting_messages.apply_to_call(workflow, call) else [],
        forks=forks.shown_history(workflow),
        history=History.model_validate(before) if before else None,
        siblings=siblings,
        reasoning=masks.scrub(call.reasoning, secrets),
        sensitive=row.sensitive,
        preview=_preview(params, previews.shown(row, secrets)),
        preview_error=masks.scrub(row.preview_error, secrets),
        requested_by=row.requested_by,
        votes_needed=vote_reviews.missing_votes(row, members, votes) if pending else 0,
        quorums=[each for each, _ in vote_reviews.quorums(row, members, votes)] if pending else [],
        reason_required=vote_reviews.needs_reason(row),
        decisions=[scrubbed(Decision.model_validate(vote), secrets, "reason") for vote in votes],
        policy_digest=row.policy_digest,
        warning=row.warning,
        delivery_error=delivery_errors(row),
        created_at=row.created_at,
        expires_at=row.expires_at,
    )


def _preview(params: dict[str, Any], hooks: dict[str, Any] | None) -> dict[str, Any] | None:
    own = render_preview(params)
    if not (hooks or own.summary):
        return None
    warnings = {"warnings": list(own.warnings)} if own.warnings else {}
    return (hooks or {"summary": own.summary, "before": None, "after": None}) | warnings


def _members(tx: Tx, policies: Policies, tenant: str) -> Roster:
    try:
        return roster.read(tx, policies.for_tenant(tenant))
    except PolicyError:
        return {}  # A tenant with no policy has no reviewers, but may still read.


def siblings_of(tx: Tx, calls: Collection[CallRow]) -> dict[str, list[Sibling]]:
    """By call id: the other calls above LOW in its turn that have yet to start, in order."""
    if not calls:
        return {}
    turn_of = {call.call_id: (call.workflow_key, call.checkpoint_id) for call in calls}
    turns = defaultdict(list)
    for each in tx.all(
        sa.select(CallRow)
        .where(sa.tuple_(CallRow.workflow_key, CallRow.checkpoint_id).in_(set(turn_of.values())))
        .where(CallRow.status.in_(NOT_STARTED), CallRow.risk_tier != RiskTier.LOW)
        .order_by(CallRow.position)
    ):
        turns[each.workflow_key, each.checkpoint_id].append(_sibling(each))
    return {
        call_id: [each for each in turns[turn] if each.call_id != call_id]
        for call_id, turn in turn_of.items()
    }


def _sibling(call: CallRow) -> Sibling:
    masked = {"params": masks.mask_params(call.params, call.sensitive)}
    return Sibling.model_validate(call).model_copy(update=masked)


def delivery_errors(review: reviews.Review) -> str | None:
    """Returns why Slack or mail could not reach a review's reviewers, or None if both could."""
    return " ".join(filter(None, (review.delivery_error, review.mail_error))) or None
