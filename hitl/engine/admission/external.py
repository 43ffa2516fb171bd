"""The gate for agents that run elsewhere: they request a call, claim it, and report on it.

JOINED: Somebody else's agent asks whether it may make a call.

JOINED: The agent and metadata that an external call is judged by, and a repeat that has others.

JOINED: Gives a target to a call that was asked for without one, as an older client's were.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from hitl import limits, masks
from hitl.app import external_schema
from hitl.audit import Actor, Event
from hitl.engine import notifications, transitions
from hitl.engine.admission import ask
from hitl.engine.admission import previews as preview_admission
from hitl.engine.admission.admit import admit, rejection_to_show
from hitl.engine.admission.judge import (
    add_earlier_requirements,
    denial_reason,
    judge_again,
    propose,
    propose_again,
)
from hitl.engine.admission.previews import preview_from
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.outcomes import Returned, as_result
from hitl.engine.settle import settle
from hitl.engine.transitions import skip
from hitl.errors import Conflict, InvalidInput, InvalidParams
from hitl.identity.tokens import DEFAULT_SCOPE, CallerScope
from hitl.people import is_among
from hitl.policy import Action, Policy, RuleMatch, Verdict, requirements_cover
from hitl.policy.field_types import Mode
from hitl.records import calls, decisions, external_calls, previews, reviews, workflows
from hitl.schemas.enums import (
    DEFAULT_CALLER,
    NOT_STARTED,
    ApprovalStatus,
    CallStatus,
    ReasonCode,
    RiskTier,
    WorkflowStatus,
)
from hitl.schemas.requests import ActionRequest
from hitl.schemas.resources import Ruling, Suspension
from hitl.store.tables import ApprovalRow, CallRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import digest_of, same_json

_MISFIT = RuleMatch(name="schema", reason="The params do not fit the schema, or it cannot be used.")
# A `per_caller` workflow is shared by different users' calls, so it keeps nothing of any one.
_NO_CONTEXT = dict.fromkeys(["agent", "metadata", "request", "latest_message"])


def request_action(
    engine: Engine,
    tenant: str,
    caller: Actor,
    request: ActionRequest,
    url_of: Callable[[str], str],
    scope: CallerScope = DEFAULT_SCOPE,
) -> Suspension | Ruling:
    """`url_of` gives the page of an approval."""
    request = _within(scope, request)
    misfit = _is_tolerated_misfit(engine.policies.for_tenant(tenant), request)
    digest = digest_of([request.tool, request.params])
    with engine.database.transaction() as tx:
        locked, is_new = _open(engine, tx, tenant, caller, request, scope)
        was_idle = is_new or locked.workflow.status is WorkflowStatus.COMPLETED
        use_id = None if is_new else request.tool_use_id
        named = external_calls.with_tool_use_id(tx, locked.workflow, use_id) if use_id else []
        if not is_new and (call := _same_call(locked, request, digest, named)):
            call = _look_again(locked, bind_target(locked, call, _target_in(request)), request)
            context = context_of(request, locked.workflow)
            call = judge_repeat(locked, call, context, _seen_in(request))
        else:
            for other in named:
                calls.change(tx, other, shares_use_id=True)
            call = _admit(locked, caller, request, digest, shares_use_id=bool(named))
            if misfit:
                locked.record(Event.CALL_SHADOWED, call, rules=[_MISFIT.for_audit()])
        settle(locked, turn=[call] if was_idle and call.status is CallStatus.READY else None)
        answer = _answer(locked, call, url_of)
    locked.log_events()
    return answer


def _within(scope: CallerScope, request: ActionRequest) -> ActionRequest:
    """Returns the request as this token makes it, or raises if the token may not."""
    scope.require_tool(request.tool)
    changes = {
        "requested_by": scope.resolve_requester(request.requested_by),
        "agent": scope.resolve_agent(request.agent),
    }
    # The default caller keeps the plain id, under which it may have calls from before callers.
    if request.per_caller and scope.name != DEFAULT_CALLER:
        suffix = f"-{digest_of([request.workflow_id, scope.name])[:12]}"
        changes["workflow_id"] = request.workflow_id[: limits.ID_CHARS - len(suffix)] + suffix
    return request.model_copy(update=changes)


def _is_tolerated_misfit(policy: Policy, request: ActionRequest) -> bool:
    """Whether the params miss their schema and shadow mode allows it. Other bad params raise."""
    named = request.params.keys() | external_schema.described_properties(
        request.params_schema or {}
    )
    # A misspelt name would otherwise show the very value that it was meant to hide.
    if stray := [name for name in request.sensitive if name not in named]:
        raise InvalidParams({"sensitive": f"`{stray[0]}` is not among the params or in the schema"})
    try:
        if request.params_schema:
            external_schema.validate_params(
                request.params_schema, request.params, request.sensitive
            )
    except InvalidInput:
        # A tool may read "7" as 7, which would slip past an enforced rule about the number.
        tier = policy.external_tier(request.tool, request.risk_tier or RiskTier.LOW)
        has_enforced_rule = any(rule.enforced for rule in policy.rules_for(request.tool))
        if policy.spec.mode is not Mode.SHADOW or policy.enforces(tier) or has_enforced_rule:
            raise
        return True
    return False


def _open(
    engine: Engine, tx: Tx, tenant: str, caller: Actor, request: ActionRequest, scope: CallerScope
) -> tuple[WorkflowTx, bool]:
    which, requester = workflows.by_id(tenant, request.workflow_id), request.requested_by
    workflow = workflows.lock(tx, which)
    if workflow is None:
        first = request.model_copy(update=_NO_CONTEXT) if request.per_caller else request
        if new := workflows.create_external_if_new(tx, tenant, first, scope.name):
            locked = WorkflowTx(engine, tx, new)
            locked.record(
                Event.WORKFLOW_STARTED,
                actor=caller,
                external=True,
                agent=request.agent,
                caller=scope.name,
                requested_by=requester,
            )
            return locked, True
        workflow = workflows.lock(tx, which)  # Another request has just made it.
    if workflow:
        scope.require_owner(workflow.caller, f"workflow {workflow.workflow_id}")
    if not (workflow and workflow.external):
        raise Conflict(
            f"Workflow {request.workflow_id} is a hosted one. Use another id.", code="id_in_use"
        )
    workflows.refuse_if_purged(workflow)
    return WorkflowTx(engine, tx, workflow), False


def _same_call(
    locked: WorkflowTx, request: ActionRequest, digest: str, named: list[CallRow]
) -> CallRow | None:
    def is_same(call: CallRow) -> bool:
        return (
            call.request_digest == digest
            and call.risk_tier.rank >= (request.risk_tier or RiskTier.LOW).rank
            # Or whoever joined could approve what they had asked for.
            and (not request.requested_by or is_among(request.requested_by, [call.requested_by]))
            and set(request.sensitive) <= set(call.sensitive)
            and request.sensitive_result in (False, [], call.sensitive_result)
        )

    if request.tool_use_id is None:
        alike = external_calls.open_without_tool_use_id(locked.tx, locked.workflow, digest)
        alike = [each for each in alike if is_same(each) and _is_joined(locked, each)]
        alike = [each for each in alike if _has_same_context(locked, each, request)]
        alike.sort(key=lambda each: not context_of(request, locked.workflow).is_of(each))
        return _unnamed_call_for_target(alike, _target_in(request))
    if call := next((each for each in named if not is_same(each)), None):
        raise Conflict(
            f"This tool_use_id is {call.call_id}, which was asked for with another tool, params, "
            "requester, a lower tier or fewer masks. Give a new call a new id.",
            code="id_in_use",
        )
    return _call_for_target(named, _target_in(request))


def _has_same_context(locked: WorkflowTx, call: CallRow, request: ActionRequest) -> bool:
    """Other values may mean another user. A call that may have run is joined anyway."""
    if call.status in (CallStatus.STARTED, CallStatus.UNKNOWN):
        return True
    if request.per_caller and call.latest_message not in (None, _own_words(request)):
        return False
    context = context_of(request, locked.workflow)
    # A call with no agent may be from a client that sent none before it was upgraded.
    return call.agent in (None, context.agent) and same_json(context.metadata, call.labels)


def _own_words(request: ActionRequest) -> str | None:
    messages = workflows.messages_in(request, first="")
    return messages.get("latest_message") or messages.get("request")


def _target_in(request: ActionRequest) -> external_calls.Target:
    return external_calls.Target(request.target, request.target_digest)


def _call_for_target(named: list[CallRow], target: external_calls.Target) -> CallRow | None:
    """Another target needs its own approval, unless the id has been claimed or refused."""
    started = (each for each in named if each.attempt or each.status is CallStatus.UNKNOWN)
    own = (each for each in named if external_calls.target_of(each) == target)
    refused = (each for each in named if each.status is CallStatus.SKIPPED)
    return next(chain(started, own, refused, filter(external_calls.has_no_target, named)), None)


def _unnamed_call_for_target(alike: list[CallRow], target: external_calls.Target) -> CallRow | None:
    """A run that fails often changes its own object, so a new digest does not prove a new call."""

    def may_have_run(call: CallRow) -> bool:
        if call.status is CallStatus.UNKNOWN:
            return call.target in (target.line, None)
        return call.status is CallStatus.STARTED and call.target is None

    own = (each for each in alike if external_calls.target_of(each) == target)
    return next(
        chain(own, filter(may_have_run, alike), filter(external_calls.has_no_target, alike)), None
    )


def _is_joined(locked: WorkflowTx, call: CallRow) -> bool:
    """Shadow mode stops nothing that the agent did before, such as trying again after an error."""
    in_shadow = locked.policy.spec.mode is Mode.SHADOW and call.approval_id is None
    return not (in_shadow and call.status is CallStatus.UNKNOWN)


def _look_again(locked: WorkflowTx, call: CallRow, request: ActionRequest) -> CallRow:
    """We cannot run its preview, so a repeat is our one chance to see `before` move."""
    is_elsewhere = external_calls.target_of(call) not in (
        _target_in(request),
        external_calls.NO_TARGET,
    )
    if call.status is not CallStatus.READY or is_elsewhere:
        return call
    if transitions.is_past_start_deadline(locked, call):
        transitions.revoke_late_call(locked, call)
    elif call.approval_id and request.preview:
        approval = reviews.get(locked.tx, ApprovalRow, call.approval_id)
        if approval.baseline is not None:
            preview_admission.recheck(locked, call, approval, _preview_in(request))
    return calls.get(locked.tx, call.call_id)


def _admit(
    locked: WorkflowTx, caller: Actor, request: ActionRequest, digest: str, *, shares_use_id: bool
) -> CallRow:
    tx, workflow = locked.tx, locked.workflow
    if workflow.status is WorkflowStatus.CANCELLED:
        raise Conflict(
            f"Workflow {workflow.workflow_id} was cancelled, and takes no more calls.",
            code="cancelled",
        )
    known = set(locked.workflow.secrets) | masks.MARKERS
    context = context_of(request, workflow)
    locked.keep_secret(request.sensitive, request.params, context.metadata)
    locked.mask_card_numbers_if(bool(request.sensitive_result))
    values = set(locked.workflow.secrets) - masks.MARKERS
    if len(values) > limits.SECRETS and not values <= known:
        raise Conflict(
            f"A workflow can mask {limits.SECRETS:,} sensitive values, and this call would take it "
            "past that. Send fewer, or go on under a new workflow_id.",
            code="too_many_secrets",
        )
    declared = request.risk_tier or RiskTier.LOW
    requester = request.requested_by or workflow.requested_by
    rejected = decisions.rejected_in(tx, workflow)
    messages = {} if request.per_caller else workflows.messages_in(request, first=workflow.request)
    if any(getattr(workflow, name) != text for name, text in messages.items()):
        locked.change(**messages)
    proposal = replace(
        propose(locked, request.tool, request.params, declared, requester),
        agent=context.agent,
        metadata=context.metadata,
    )
    call, verdict = admit(
        locked,
        proposal,
        rejected,
        actor=caller,
        position=0,
        agent=proposal.agent,
        labels=proposal.metadata,
        tool_use_id=request.tool_use_id,
        target=_target_in(request),
        shares_use_id=shares_use_id,
        request_digest=digest,
        declared_tier=declared,
        sensitive=request.sensitive,
        sensitive_result=request.sensitive_result or None,
        reasoning=request.reasoning or "",
    )
    if request.per_caller and (words := _own_words(request)):
        call = calls.change(tx, call, latest_message=words)
    if call.status is not CallStatus.SKIPPED:
        external_calls.store_state_and_schema(tx, call, request.state, request.params_schema)
    if verdict and call.status is CallStatus.WAITING:
        seen = _seen_in(request)
        ask.request_approval(
            locked, call, verdict, follows=rejection_to_show(call, rejected), seen=seen
        )
        return calls.get(tx, call.call_id)
    return call


def _seen_in(request: ActionRequest) -> previews.StoredPreview:
    return preview_from(_preview_in(request)) if request.preview else previews.StoredPreview()


def _preview_in(request: ActionRequest) -> Returned:
    return Returned(as_result(request.preview))


def _answer(locked: WorkflowTx, call: CallRow, url_of: Callable[[str], str]) -> Suspension | Ruling:
    if call.status is CallStatus.WAITING:
        approval = reviews.get(locked.tx, ApprovalRow, call.approval_id)
        return Suspension(
            status="SUSPENDED",
            call_id=call.call_id,
            approval_id=approval.review_id,
            approval_url=url_of(approval.review_id),
            expires_at=approval.expires_at,
        )
    return Ruling(
        status="DENIED" if call.status is CallStatus.SKIPPED else "ALLOWED",
        call_id=call.call_id,
        reason=masks.scrub(call.reason, locked.workflow.secrets),
    )


_STRICTER = "It was asked for again with an agent or metadata for which the policy requires more."


class CallContext(NamedTuple):
    agent: str | None
    metadata: dict[str, Any]

    def is_of(self, call: CallRow) -> bool:
        return self.agent == call.agent and same_json(self.metadata, call.labels)


def context_of(request: ActionRequest, workflow: WorkflowRow) -> CallContext:
    """The request's own values, or else its workflow's, unless unrelated calls share that."""
    if request.per_caller:
        return CallContext(request.agent, request.metadata or {})
    metadata = workflow.labels if request.metadata is None else request.metadata
    return CallContext(request.agent or workflow.agent, metadata)


def judge_repeat(
    locked: WorkflowTx, call: CallRow, context: CallContext, seen: previews.StoredPreview
) -> CallRow:
    """Makes a call that has not started meet what the policy requires in this context too.

    The call keeps the values that its reviewers saw, unless the new ones require more.
    """
    if call.status not in NOT_STARTED or context.is_of(call):
        return call
    tx = locked.tx
    proposal = propose_again(locked, call, call.params)
    proposal = replace(proposal, agent=context.agent, metadata=context.metadata)
    verdict = judge_again(locked, call, proposal)
    approval = reviews.get(tx, ApprovalRow, call.approval_id) if call.approval_id else None
    required = reviews.requirements_of(approval) if approval else ()
    if verdict.action is not Action.DENY and requirements_cover(required, verdict.requirements):
        if context.agent and call.agent is None:
            call = calls.change(tx, call, agent=context.agent)
            notifications.update_call(locked, call)
        return call
    locked.keep_secret(call.sensitive, context.metadata)
    call = calls.change(tx, call, agent=context.agent, labels=context.metadata)
    if verdict.action is Action.DENY:
        skip(locked, call, ReasonCode.DENIED, denial_reason(verdict))
    elif approval:
        shown = masks.mask_params(call.labels, call.sensitive)
        ask_again(locked, call, verdict, _STRICTER, agent=call.agent, metadata=shown)
    else:
        ask.request_approval(locked, call, verdict, seen=seen)
    return calls.get(tx, call.call_id)


_UNSEEN = "Its reviewers had not been shown its target."


def bind_target(locked: WorkflowTx, call: CallRow, target: external_calls.Target) -> CallRow:
    """Does nothing unless the call has no target, and this is one that reviewers would see."""
    if not (target.line and call.status in NOT_STARTED and external_calls.has_no_target(call)):
        return call
    tx = locked.tx
    named = (
        external_calls.with_tool_use_id(tx, locked.workflow, call.tool_use_id)
        if call.tool_use_id
        else []
    )
    if any(external_calls.target_of(each) == target for each in named):
        return call
    call = calls.change(tx, call, target=target.line, target_digest=target.digest)
    if call.status is CallStatus.READY and transitions.is_past_start_deadline(locked, call):
        transitions.revoke_late_call(locked, call)
    elif call.approval_id:
        verdict = judge_again(locked, call, propose_again(locked, call, call.params))
        if verdict.action is Action.DENY:
            skip(locked, call, ReasonCode.DENIED, denial_reason(verdict))
        else:
            ask_again(locked, call, verdict, _UNSEEN, target=call.target)
    return calls.get(tx, call.call_id)


def ask_again(
    locked: WorkflowTx, call: CallRow, verdict: Verdict, why: str, **details: Any
) -> None:
    """Replaces the call's approval. An open one too, since its votes are from before the change."""
    approval = reviews.get(locked.tx, ApprovalRow, call.approval_id)
    locked.record(Event.APPROVAL_INVALIDATED, call, reason=why, **details)
    verdict, seen = (
        add_earlier_requirements(locked, approval, verdict),
        previews.carried_over(approval),
    )
    if approval.status is ApprovalStatus.PENDING:
        transitions.close_approval(locked, approval, ApprovalStatus.CANCELLED, reason=why)
        ask.request_approval(locked, call, verdict, replacing=approval, seen=seen)
    else:
        notifications.update_call(locked, call)
        new = ask.request_approval(locked, call, verdict, follows=approval.review_id, seen=seen)
        reviews.change_if_open(locked.tx, ApprovalRow, new, invalid_votes=why)
