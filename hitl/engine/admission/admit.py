"""Judges a new call, and writes it down with its verdict."""

from datetime import timedelta
from typing import Any

from hitl import masks
from hitl.audit import SYSTEM, Actor, Event
from hitl.engine.admission.judge import denial_reason, judge
from hitl.engine.core import WorkflowTx
from hitl.engine.transitions import skip
from hitl.policy import Action, ProposedCall, Verdict
from hitl.records import calls, decisions, external_calls, reviews
from hitl.records.decisions import rejection_message
from hitl.schemas.enums import CallStatus, ReasonCode
from hitl.store.tables import ApprovalRow, CallRow
from hitl.text import same_json

# A user's next message lifts a rejection, but we never see those of an external workflow.
_EXTERNAL_REJECTION_STANDS = timedelta(hours=1)
_EXTERNAL_BAN_STANDS = timedelta(hours=24)

NO_SUCH_TOOL = "There is no tool"
"""How the reason of a call starts if the model made up its tool's name."""


def admit(
    locked: WorkflowTx,
    proposal: ProposedCall,
    rejected: list[ApprovalRow],
    *,
    problem: str | None = None,
    given: dict[str, Any] | None = None,
    target: external_calls.Target = external_calls.NO_TARGET,
    actor: Actor = SYSTEM,
    **columns: Any,
) -> tuple[CallRow, Verdict | None]:
    """Leaves it ready, skipped, or waiting with nobody asked yet. A `problem` makes it invalid.

    `given` is the params as the model wrote them.
    """
    verdict = None
    if problem:
        refusal = (ReasonCode.INVALID, problem)
    elif repeated := _standing_rejection(locked, proposal, target, rejected):
        refusal = (ReasonCode.REJECTED, repeated)
    else:
        verdict = judge(locked, proposal, sensitive=columns["sensitive"])
        refusal = (ReasonCode.DENIED, denial_reason(verdict))
    allowed = verdict and verdict.action is Action.ALLOW
    call = calls.create(
        locked.tx,
        locked.workflow,
        tool=proposal.tool,
        params=proposal.params,
        target=target.line,
        target_digest=target.digest,
        risk_tier=proposal.risk_tier,
        requested_by=proposal.requested_by,
        latest_message=locked.workflow.latest_message,
        policy_digest=locked.policy.digest,
        verdict=verdict and verdict.action,
        rules=[match.name for match in verdict.matches] if verdict else [],
        shadowed=[match.name for match in verdict.shadowed] if verdict else [],
        status=CallStatus.READY if allowed else CallStatus.WAITING,
        start_by=locked.claim_by if allowed else None,
        **columns,
    )
    as_given = given is None or same_json(given, call.params)
    locked.record(
        Event.CALL_REQUESTED,
        call,
        actor=actor,
        tool=call.tool,
        unknown_tool=True if problem and problem.startswith(NO_SUCH_TOOL) else None,
        tool_use_id=call.tool_use_id,
        checkpoint_id=call.checkpoint_id,
        input=None if as_given else masks.mask_params(given or {}, call.sensitive),
        params=masks.mask_params(call.params, call.sensitive),
        target=call.target,
        agent=call.agent,
        metadata=masks.mask_params(call.labels, call.sensitive) or None,
        reasoning=call.reasoning or None,
        requested_by=call.requested_by,
        risk_tier=call.risk_tier,
        verdict=verdict and verdict.action,
        rules=verdict and [match.name for match in verdict.matches],
        policy_digest=call.policy_digest,
    )
    if verdict and verdict.shadowed:
        locked.record(Event.CALL_SHADOWED, call, rules=[m.for_audit() for m in verdict.shadowed])
    if verdict is None or verdict.action is Action.DENY:
        call = skip(locked, call, *refusal)
    return call, verdict


def rejection_to_show(call: CallRow, rejected: list[ApprovalRow]) -> str | None:
    """The latest of these very params, or else the latest of the tool."""
    of_tool = [each for each in rejected if each.tool == call.tool]
    identical = [each for each in of_tool if same_json(each.params, call.params)]
    return next((each.review_id for each in (*identical, *of_tool)), None)


def _standing_rejection(
    locked: WorkflowTx,
    proposal: ProposedCall,
    target: external_calls.Target,
    rejected: list[ApprovalRow],
) -> str | None:
    """The answer that reviewers have already given to this call, if it still stands."""
    tx, workflow = locked.tx, locked.workflow
    for approval in (each for each in rejected if each.tool == proposal.tool):
        call = calls.get(tx, approval.call_id)
        # A message that waited out the same turn was written before the answer, and lifts nothing.
        if call.checkpoint_id and call.checkpoint_id < workflow.input_checkpoint_id:
            break
        decision = decisions.rejection_of(tx, approval)
        stands = _EXTERNAL_BAN_STANDS if decision.do_not_retry else _EXTERNAL_REJECTION_STANDS
        if workflow.external and tx.now >= decision.decided_at + stands:
            continue
        if decision.do_not_retry or (
            # The digest counts too, since two customers' objects may show the same line.
            external_calls.target_of(call) in (target, external_calls.NO_TARGET)
            # As the model made it, or as any edit left it.
            and any(
                same_json(each.params, proposal.params)
                for each in reviews.of_same_call(tx, approval)
            )
            # A call that has succeeded since may have mended the cause.
            and not calls.succeeded_since(tx, call)
        ):
            return f"{rejection_message(decision)}\nThat answer stands, so nobody was asked again."
    return None
