"""Classifies every call of a reply before any of them runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hitl import limits, masks
from hitl.app import Agent, AnyTool
from hitl.app.params import check_size
from hitl.approvals import decisions, reviews
from hitl.audit import Event
from hitl.calls import records as calls
from hitl.calls import totals
from hitl.engine import asking
from hitl.engine.core import Engine, Locked
from hitl.engine.judge import denial, judge, propose
from hitl.engine.plan import plan
from hitl.engine.skip import skip
from hitl.engine.voting import rejection_reason
from hitl.errors import InvalidParams
from hitl.policy import Action, Proposal, Verdict
from hitl.schemas.enums import CallStatus, ReasonCode, RiskTier
from hitl.store.tables import ApprovalRow, CallRow, WorkflowRow
from hitl.text import same_json


@dataclass(frozen=True)
class ToolUse:
    """A `tool_use` block, with its params normalised or else the reason why they cannot be."""

    tool_use_id: str
    name: str
    params: dict[str, Any]
    tool: AnyTool | None
    given: Any
    """The params as the model wrote them."""
    problem: str | None = None

    @property
    def sensitive(self) -> list[str]:
        return self.tool.sensitive if self.tool else []


def read_tool_uses(
    engine: Engine, workflow: WorkflowRow, agent: Agent, blocks: Sequence[dict[str, Any]]
) -> list[ToolUse]:
    """Runs the user's validators, so call it outside any transaction."""
    offered = {name: tool for name in agent.tool_names if (tool := engine.tool(workflow, name))}
    return [_read(block, offered, len(blocks)) for block in blocks]


def gate(locked: Locked, uses: Sequence[ToolUse], reasoning: str) -> None:
    for use in uses:
        locked.keep_secret(use.sensitive, use.params, use.given)
    proposals = [
        propose(locked, use.name, use.params, use.tool.risk_tier if use.tool else RiskTier.HIGH)
        for use in uses
    ]
    totals.lock(locked.tx, locked.policy, proposals)
    rejected = decisions.rejected_in(locked.tx, locked.workflow)
    judged = [
        _admit(locked, position, use, proposal, reasoning, rejected)
        for position, (use, proposal) in enumerate(zip(uses, proposals, strict=True))
    ]
    # Nobody is asked about a call that a sibling has already doomed.
    doomed = {each.call.call_id for each in plan(locked.workflow, [c for c, _ in judged]).skips}
    for call, verdict in judged:
        if verdict and call.status is CallStatus.WAITING and call.call_id not in doomed:
            asking.ask(locked, call, verdict, follows=_rejection_to_show(call, rejected))


def _read(block: dict[str, Any], offered: dict[str, AnyTool], turn_size: int) -> ToolUse:
    name, tool = block["name"][: limits.ID_CHARS], offered.get(block["name"])
    if turn_size > limits.CALLS_PER_TURN:
        problem = f"One turn may make {limits.CALLS_PER_TURN} calls. This one made {turn_size}."
    elif tool is None:
        problem = f"There is no tool `{name}`. The tools are: {', '.join(offered) or 'none'}."
    else:
        try:
            return ToolUse(
                block["id"], name, tool.params.normalise(block["input"]), tool, block["input"]
            )
        except InvalidParams as error:
            problem = f"The params are not valid. {error}."
    kept = _keepable(block["input"])
    return ToolUse(block["id"], name, kept, tool, kept, problem)


def _keepable(params: Any) -> dict[str, Any]:
    """Invalid params, for people to read. The transcript has them in any case."""
    try:
        check_size(params)
    except InvalidParams:
        return {}
    return params if isinstance(params, dict) else {}


def _admit(
    locked: Locked,
    position: int,
    use: ToolUse,
    proposal: Proposal,
    reasoning: str,
    rejected: list[ApprovalRow],
) -> tuple[CallRow, Verdict | None]:
    verdict = None
    if use.problem:
        refusal = (ReasonCode.INVALID, use.problem)
    elif repeated := _standing_rejection(locked, use, rejected):
        refusal = (ReasonCode.REJECTED, repeated)
    else:
        verdict = judge(locked, proposal)
        refusal = (ReasonCode.DENIED, denial(verdict))
    call = calls.create(
        locked.tx,
        locked.workflow,
        position=position,
        tool_use_id=use.tool_use_id,
        tool=use.name,
        params=use.params,
        sensitive=use.sensitive,
        risk_tier=proposal.risk_tier,
        idempotent=bool(use.tool and use.tool.idempotent),
        reasoning=reasoning,
        latest_message=locked.workflow.latest_message,
        policy_digest=locked.policy.digest,
        status=CallStatus.READY
        if verdict and verdict.action is Action.ALLOW
        else CallStatus.WAITING,
    )
    locked.record(
        Event.CALL_REQUESTED,
        call,
        tool=call.tool,
        tool_use_id=call.tool_use_id,
        params=masks.hide(call.params, call.sensitive),
        reasoning=reasoning or None,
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


def _standing_rejection(locked: Locked, use: ToolUse, rejected: list[ApprovalRow]) -> str | None:
    """The answer that reviewers have already given to this call, if it still stands."""
    tx = locked.tx
    for approval in (each for each in rejected if each.tool == use.name):
        call = calls.get(tx, approval.call_id)
        # A message that waited out the same turn was written before the answer, and lifts nothing.
        if call.checkpoint_id < locked.workflow.input_checkpoint_id:
            break
        decision = decisions.rejection_of(tx, approval)
        if decision.do_not_retry or (
            # As the model made it, or as any edit left it.
            any(same_json(each.params, use.params) for each in reviews.of_same_call(tx, approval))
            # A call that has succeeded since may have mended the cause.
            and not calls.succeeded_since(tx, call)
        ):
            return f"{rejection_reason(decision)}\nThat answer stands, so nobody was asked again."
    return None


def _rejection_to_show(call: CallRow, rejected: list[ApprovalRow]) -> str | None:
    """The latest of these very params, or else the latest of the tool."""
    of_tool = [each for each in rejected if each.tool == call.tool]
    identical = [each for each in of_tool if same_json(each.params, call.params)]
    return next((each.review_id for each in (*identical, *of_tool)), None)
