"""The last check of a call, and the commit of `STARTED` that entitles one worker to run it."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from hitl import jobs
from hitl.app import AnyTool, ToolContext
from hitl.approvals import reviews
from hitl.audit import Event
from hitl.calls import holds, totals
from hitl.calls import records as calls
from hitl.engine import asking
from hitl.engine.core import Engine, Locked
from hitl.engine.finish import LOST_WORKER, end_attempt, is_overdue
from hitl.engine.judge import denial, judge_again, on_top_of, propose_again
from hitl.engine.plan import Step, plan
from hitl.engine.settle import open_turn, settle
from hitl.engine.skip import skip
from hitl.errors import InvalidParams, NotFound
from hitl.policy import Action, Proposal, covers
from hitl.schemas.enums import CallStatus, ReasonCode
from hitl.store.tables import ApprovalRow, CallRow, HoldRow, JobRow, WorkflowRow
from hitl.text import same_json
from hitl.workflows import records as workflows

_OWNS_JOB = workflows.owning(
    sa.select(sa.cast(JobRow.key, sa.BigInteger)).where(
        JobRow.job_id == sa.bindparam("id"), JobRow.kind == jobs.Kind.RUN_CALL
    )
)

# A release wakes held calls at once. They also look for themselves, this often.
_HELD_FOR = timedelta(hours=1)

# Linux's monotonic clock stands still while the machine sleeps.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    return time.clock_gettime(_CLOCK)


@dataclass(frozen=True)
class Run:
    """One run of a tool, or of its reconcile hook."""

    tool: str
    params: dict[str, Any]
    context: ToolContext
    attempt: int
    timeout: float
    deadline: float
    """By `uptime`, and never later than the database's deadline."""
    reconcile: bool = False


def launch(engine: Engine, job_id: int) -> Run | None:
    """Claims the job and starts its workflow's next call, in one commit.

    If that commit fails, or its answer is lost, this raises and nothing may be run.
    """
    try:
        with engine.lock(workflows.Which(_OWNS_JOB, job_id)) as locked:
            return _launch(locked, job_id)
    except NotFound:
        return None


def run_of(workflow: WorkflowRow, call: CallRow, tool: AnyTool, *, reconcile: bool) -> Run:
    context = ToolContext(
        idempotency_key=call.idempotency_key,
        workflow_id=workflow.workflow_id,
        call_id=call.call_id,
        tenant=workflow.tenant,
        requested_by=workflow.requested_by,
        metadata=workflow.labels,
    )
    attempt = call.attempt if reconcile else call.attempt + 1
    deadline = uptime() + tool.timeout
    return Run(tool.name, call.params, context, attempt, tool.timeout, deadline, reconcile)


def _launch(locked: Locked, job_id: int) -> Run | None:
    tx, engine = locked.tx, locked.engine
    turn = open_turn(locked)
    next_up = plan(locked.workflow, turn)
    call = next_up.call
    tool = engine.tool(locked.workflow, call.tool) if call else None
    timeout = timedelta(seconds=tool.timeout if tool else 0)
    # Before the claim: a release locks the holds and then the jobs, and so must we.
    hold = holds.covering(tx, call) if call else None
    # The lease covers the whole run, so it needs no renewal.
    job = jobs.claim(tx, job_id, timeout + engine.grace)
    if job is None:
        return None
    if call and is_overdue(locked, call):
        end_attempt(locked, call, LOST_WORKER)
        return None
    if not (call and next_up.step is Step.RUN_CALL and _may_run(locked, call, tool, turn) and tool):
        jobs.finish(tx, job)
        settle(locked)
        return None
    if hold:
        lapsing = _first_to_lapse(_at_stake(call, turn))
        _park(locked, job, call, hold, until=lapsing.start_by if lapsing else None)
        return None
    if call.reason:  # Its cards may still say that it is held.
        asking.refresh_cards(locked, call)
    run = run_of(locked.workflow, call, tool, reconcile=False)
    call = calls.start(tx, call, timeout)
    locked.record(
        Event.CALL_STARTED, call, attempt=call.attempt, idempotency_key=call.idempotency_key
    )
    return run


def _at_stake(call: CallRow, turn: list[CallRow]) -> list[CallRow]:
    """What stops a later call stops the turn, but a call that has been tried is seen through."""
    return [call] if call.attempt else [each for each in turn if each.status is CallStatus.READY]


def _first_to_lapse(ready: list[CallRow]) -> CallRow | None:
    return min((each for each in ready if each.start_by), key=attrgetter("start_by"), default=None)


def _may_run(locked: Locked, call: CallRow, tool: AnyTool | None, turn: list[CallRow]) -> bool:
    """If not, a call has been skipped, or waits for a new approval, or has a new tier."""
    ready = _at_stake(call, turn)
    lapsing = _first_to_lapse(ready)
    if lapsing and lapsing.start_by and locked.tx.now >= lapsing.start_by:
        why = f"It was approved, but had not started by {lapsing.start_by:%Y-%m-%d %H:%M} UTC."
        skip(locked, lapsing, ReasonCode.REVOKED, f"{why} That approval is revoked.")
    elif change := _change_of(call, tool):
        skip(locked, call, ReasonCode.INVALID, f"`{call.tool}` {change}")
    else:
        return _all_pass_todays_policy(locked, ready)
    return False


def _change_of(call: CallRow, tool: AnyTool | None) -> str | None:
    """How a deploy has made the call impossible to run as it was seen."""
    if tool is None:
        return "has been removed or renamed since this call was made."
    if call.retries and not tool.idempotent:
        return "is no longer idempotent."
    try:
        if same_json(tool.params.normalise(call.params), call.params):
            return None
        detail = "it would run with other params than these"
    except InvalidParams as error:
        detail = str(error)
    return f"has changed since this call was made ({detail}). Call it again if it is still needed."


def _all_pass_todays_policy(locked: Locked, ready: list[CallRow]) -> bool:
    proposed = [(call, propose_again(locked, call, call.params)) for call in ready]
    stale = [
        (call, proposal)
        for call, proposal in proposed
        if (call.policy_digest, call.risk_tier) != (locked.policy.digest, proposal.risk_tier)
    ]
    totals.lock(locked.tx, locked.policy, [proposal for _, proposal in stale])
    return all(_passes_todays_policy(locked, call, proposal) for call, proposal in stale)


def _passes_todays_policy(locked: Locked, call: CallRow, proposal: Proposal) -> bool:
    verdict = judge_again(locked, call, proposal)
    if verdict.action is Action.DENY:
        skip(locked, call, ReasonCode.DENIED, denial(verdict))
        return False
    approved = reviews.get(locked.tx, ApprovalRow, call.approval_id) if call.approval_id else None
    if covers(reviews.requirements_of(approved) if approved else (), verdict.requirements):
        if proposal.risk_tier is call.risk_tier:
            return True
        # It is planned anew: above LOW, the failure of an earlier call skips it.
        calls.change(locked.tx, call, risk_tier=proposal.risk_tier)
        return False
    if approved:
        verdict = on_top_of(locked, approved, verdict)
        asking.refresh_cards(locked, call)
    asking.ask(locked, call, verdict, follows=call.approval_id, risk_tier=proposal.risk_tier)
    return False


def _park(
    locked: Locked, job: JobRow, call: CallRow, hold: HoldRow, until: datetime | None
) -> None:
    reason = f"Held by {hold.placed_by}: {hold.reason}"
    if call.reason != reason:
        calls.change(locked.tx, call, reason=reason)
        locked.record(Event.CALL_HELD, call, reason=reason)
        asking.refresh_cards(locked, call)
    wait = min(_HELD_FOR, until - locked.tx.now) if until else _HELD_FOR
    jobs.release(locked.tx, job, wait)
