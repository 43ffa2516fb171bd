"""Puts a call to today's policy."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from hitl.engine.core import WorkflowTx
from hitl.policy import Action, ProposedCall, RuleMatch, Verdict
from hitl.policy.verdicts import FORKED, RECOVERED
from hitl.records import reviews, totals
from hitl.schemas.enums import RiskTier
from hitl.store.tables import ApprovalRow, CallRow


def propose(
    locked: WorkflowTx,
    tool: str,
    params: dict[str, Any],
    declared: RiskTier,
    requested_by: str | None,
) -> ProposedCall:
    workflow, policy = locked.workflow, locked.policy
    tier_of = policy.external_tier if workflow.external else policy.tier
    return ProposedCall(
        tool=tool,
        params=params,
        risk_tier=tier_of(tool, declared),
        agent=workflow.agent,
        tenant=workflow.tenant,
        requested_by=requested_by,
        metadata=workflow.labels,
        caller=workflow.caller,
    )


def propose_again(locked: WorkflowTx, call: CallRow, params: dict[str, Any]) -> ProposedCall:
    """A deploy can raise the tier of a call that is under way, but not lower it."""
    tool = locked.engine.tool(locked.workflow, call.tool)
    tiers = [call.risk_tier, tool.risk_tier] if tool else [call.risk_tier]
    tier = max(tiers, key=lambda each: each.rank)
    proposal = propose(locked, call.tool, params, tier, call.requested_by)
    if locked.workflow.external:
        return replace(proposal, agent=call.agent, metadata=call.labels)
    return proposal


def judge(
    locked: WorkflowTx,
    proposal: ProposedCall,
    *counting: sa.ColumnElement[bool],
    sensitive: Collection[str] = (),
) -> Verdict:
    """`counting` narrows the calls that add to its totals. `sensitive` is the call's own."""
    tx, policy = locked.tx, locked.policy
    totals.lock(tx, policy, [proposal])
    earlier = totals.current_sums(tx, policy, locked.workflow, proposal, *counting)
    verdict = _masked(locked, proposal, policy.judge(proposal, earlier), sensitive)
    doubts = tuple(_doubts(locked))
    if not doubts or verdict.action is Action.DENY or proposal.risk_tier is RiskTier.LOW:
        return verdict
    return replace(
        verdict,
        action=Action.ASK,
        matches=(*verdict.matches, *doubts),
        requirements=verdict.requirements or (policy.default_requirement,),
        timers=verdict.timers if verdict.requirements else policy.default_timers,
    )


def judge_again(locked: WorkflowTx, call: CallRow, proposal: ProposedCall) -> Verdict:
    """A later call that today's policy has judged, or will, counts this one: not the reverse."""
    ran_unaware = (CallRow.attempt > 0) & (CallRow.policy_digest != locked.policy.digest)
    later = CallRow.seq > call.seq
    counting = (CallRow.seq < call.seq) | (later & ran_unaware)
    return judge(locked, proposal, counting, sensitive=call.sensitive)


def add_earlier_requirements(locked: WorkflowTx, earlier: ApprovalRow, verdict: Verdict) -> Verdict:
    """Asks for all that an earlier approval of the call asked for, and for what is new."""
    policy = locked.policy
    # Nobody could ever answer for a group that has been removed or renamed.
    kept = [each for each in reviews.requirements_of(earlier) if each.group in policy.groups]
    requirements = [*kept, *verdict.requirements] or [policy.default_requirement]
    matches = [*(RuleMatch(**rule) for rule in earlier.rules), *verdict.matches]
    timers = verdict.timers if verdict.requirements else policy.default_timers
    return replace(
        verdict,
        action=Action.ASK,
        matches=tuple({match.name: match for match in matches}.values()),
        requirements=tuple(dict.fromkeys(requirements)),
        timers=timers.model_copy(
            update={"start_within": min(timers.start_within, earlier.start_within)}
        ),
    )


def denial_reason(verdict: Verdict) -> str:
    rules = " ".join(f"Rule `{match.name}`: {match.reason}" for match in verdict.matches)
    return f"The policy denies this call. {rules}"


def _masked(
    locked: WorkflowTx, proposal: ProposedCall, verdict: Verdict, sensitive: Collection[str]
) -> Verdict:
    """A sum gives away the other calls' values too, so what any of them masks is kept out of it."""
    by_rule = {each.rule: each for each in locked.policy.totals(proposal.tool)}

    def masked(match: RuleMatch) -> RuleMatch:
        if not (total := by_rule.get(match.name)):
            return match
        others = totals.sensitive_params(locked.tx, total, locked.workflow)
        return total.masked(match, {*sensitive, *others})

    return replace(verdict, matches=tuple(map(masked, verdict.matches)))


def _doubts(locked: WorkflowTx) -> Iterator[RuleMatch]:
    """Why any call of this workflow may repeat an effect."""
    workflow = locked.workflow
    until = workflow.distrust_until
    if workflow.distrust and not (until and until <= locked.tx.now):
        yield RuleMatch(name=RECOVERED, reason=workflow.distrust)
    if parent := workflow.parent_id:
        reason = f"This is a fork of workflow {parent}, which may have done this already."
        yield RuleMatch(name=FORKED, reason=reason)
