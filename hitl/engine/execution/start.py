"""The last check of a hosted call, and the commit of `STARTED` that lets one worker run it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter
from types import MappingProxyType

import sqlalchemy as sa

from hitl import jobs
from hitl.app import AnyTool, ToolPart
from hitl.audit import Event
from hitl.engine import notifications, transitions
from hitl.engine.admission import previews
from hitl.engine.admission.previews import NO_HOOK
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.execution import last_check
from hitl.engine.execution.finish import LOST_WORKER, end_attempt, is_overdue
from hitl.engine.outcomes import NoResult, Outcome, Run, run_of
from hitl.engine.plan import Step, plan
from hitl.engine.settle import open_turn, settle
from hitl.engine.transitions import skip
from hitl.errors import InvalidParams, NotFound
from hitl.records import calls, holds, workflows
from hitl.schemas.enums import CallStatus, ReasonCode
from hitl.store.tables import CallRow, HoldRow, JobRow
from hitl.text import same_json

_OWNS_JOB = workflows.key_equals(
    sa.select(sa.cast(JobRow.key, sa.BigInteger)).where(
        JobRow.job_id == sa.bindparam("id"), JobRow.kind == jobs.Kind.RUN_CALL
    )
)

# A release wakes held calls at once. They also look for themselves, this often.
_HELD_FOR = timedelta(hours=1)


@dataclass(frozen=True)
class PreviewCheck:
    """The call starts only once this preview hook has been run, by the holder of this job."""

    job: JobRow
    run: Run
    previewed: Mapping[str, Outcome]
    """What the hooks of its turn have said so far, by call."""


def start_next_call(engine: Engine, job_id: int) -> Run | PreviewCheck | None:
    """Claims the job and starts its workflow's next call, in one commit.

    If that commit fails, or its answer is lost, this raises and nothing may be run.
    """
    try:
        with engine.lock(workflows.WorkflowKey(_OWNS_JOB, job_id)) as locked:
            return _launch(locked, partial(jobs.claim, locked.tx, job_id))
    except NotFound:
        return None


def start_after_preview(
    engine: Engine, check: PreviewCheck, outcome: Outcome
) -> Run | PreviewCheck | None:
    """Like `launch`, with what the hook has said. All else is checked anew."""
    with engine.lock(workflows.by_key(int(check.job.key))) as locked:
        hold_on = partial(jobs.extend, locked.tx, check.job)
        return _launch(locked, hold_on, {**check.previewed, check.run.context.call_id: outcome})


def _launch(
    locked: WorkflowTx,
    claim: Callable[[timedelta], JobRow | None],
    previewed: Mapping[str, Outcome] = MappingProxyType({}),
) -> Run | PreviewCheck | None:
    tx, engine = locked.tx, locked.engine
    turn = open_turn(locked)
    next_up = plan(locked.workflow, turn)
    call = next_up.call
    tool = engine.tool(locked.workflow, call.tool) if call else None
    timeout = timedelta(seconds=tool.timeout if tool else 0)
    # Before the claim: a release locks the holds and then the jobs, and so must we.
    hold = holds.covering(tx, call) if call else None
    # The lease covers the whole run, so it needs no renewal.
    job = claim(timeout + engine.grace)
    if job is None:
        return None
    if call and is_overdue(locked, call):
        end_attempt(locked, call, LOST_WORKER)
        return None
    if not (call and next_up.step is Step.RUN_CALL and _may_run(locked, call, tool, turn) and tool):
        _move_on(locked, job)
        return None
    if hold:
        lapsing = _first_to_lapse(_at_stake(call, turn))
        _park(locked, job, call, hold, until=lapsing.start_by if lapsing else None)
        return None
    for each, approval, its_tool in previews.calls_to_recheck(locked, call, turn):
        outcome = previewed.get(each.call_id) or _why_no_preview(its_tool, job)
        if outcome is None:
            run = run_of(locked.workflow, each, its_tool, ToolPart.PREVIEW)
            jobs.extend(tx, job, timedelta(seconds=run.timeout) + engine.grace)
            return PreviewCheck(job, run, previewed)
        if not previews.recheck(locked, each, approval, outcome):
            _move_on(locked, job)
            return None
    if call.reason:  # Its cards may still say that it is held.
        notifications.update_call(locked, call)
    run = run_of(locked.workflow, call, tool, ToolPart.TOOL)
    call = calls.start(tx, call, timeout)
    locked.record(
        Event.CALL_STARTED, call, attempt=call.attempt, idempotency_key=call.idempotency_key
    )
    return run


def _move_on(locked: WorkflowTx, job: JobRow) -> None:
    jobs.finish(locked.tx, job)
    settle(locked)


def _why_no_preview(tool: AnyTool, job: JobRow) -> NoResult | None:
    if not tool.has(ToolPart.PREVIEW):
        return NO_HOOK
    # Or a hook that takes its whole worker down would be run for ever.
    return NoResult(job.error or "") if job.failures >= jobs.MAX_FAILURES else None


def _at_stake(call: CallRow, turn: list[CallRow]) -> list[CallRow]:
    """What stops a later call stops the turn, but a call that has been tried is seen through."""
    return [call] if call.attempt else [each for each in turn if each.status is CallStatus.READY]


def _first_to_lapse(ready: list[CallRow]) -> CallRow | None:
    return min((each for each in ready if each.start_by), key=attrgetter("start_by"), default=None)


def _may_run(locked: WorkflowTx, call: CallRow, tool: AnyTool | None, turn: list[CallRow]) -> bool:
    """If not, a call has been skipped, or waits for a new approval, or has a new tier."""
    ready = _at_stake(call, turn)
    lapsing = _first_to_lapse(ready)
    if lapsing and transitions.is_past_start_deadline(locked, lapsing):
        transitions.revoke_late_call(locked, lapsing)
    elif change := _change_of(call, tool):
        skip(locked, call, ReasonCode.INVALID, f"`{call.tool}` {change}")
    else:
        return last_check.all_pass_todays_policy(locked, ready)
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


def _park(
    locked: WorkflowTx, job: JobRow, call: CallRow, hold: HoldRow, until: datetime | None
) -> None:
    last_check.note_hold(locked, call, hold)
    wait = min(_HELD_FOR, until - locked.tx.now) if until else _HELD_FOR
    jobs.release(locked.tx, job, wait)
