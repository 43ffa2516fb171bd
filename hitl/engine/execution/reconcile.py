"""Asks a tool's reconcile hook what became of an unknown call."""

from datetime import timedelta

from hitl import jobs
from hitl.app import ToolPart
from hitl.engine.core import Engine, WorkflowTx
from hitl.engine.outcomes import DidNotHappen, NoResult, Outcome, Returned, Run, run_of
from hitl.engine.settle import settle
from hitl.engine.transitions import mark_failed, mark_succeeded, request_resolution
from hitl.records import calls
from hitl.records.workflows import by_call
from hitl.schemas.enums import CallStatus
from hitl.store.tables import CallRow, JobRow


def start_hook(engine: Engine, job: JobRow) -> Run | None:
    with engine.lock(by_call(job.key)) as locked:
        jobs.check(locked.tx, job)
        call = calls.get(locked.tx, job.key)
        tool = engine.tool(locked.workflow, call.tool)
        if tool and tool.has(ToolPart.RECONCILE) and _awaits_hook(call):
            jobs.renew(locked.tx, [job], timedelta(seconds=tool.timeout) + engine.grace)
            return run_of(locked.workflow, call, tool, ToolPart.RECONCILE)
        jobs.finish(locked.tx, job)
        give_up(locked, call, "The tool no longer has a reconcile hook.")
        return None


def finish_hook(engine: Engine, job: JobRow, outcome: Outcome) -> None:
    with engine.lock(by_call(job.key)) as locked:
        tx = locked.tx
        call = calls.get(tx, job.key)
        quiet_at = call.deadline and call.deadline + engine.grace
        if isinstance(outcome, DidNotHappen) and quiet_at and job.due_at < quiet_at:
            # The request may still have been on its way. Only a later "no" counts.
            jobs.release(tx, job, max(quiet_at - tx.now, timedelta(0)))
            return
        jobs.finish(tx, job)
        match outcome:
            case Returned(None):
                give_up(locked, call, "Its reconcile hook could not tell.")
            case NoResult(cause):
                give_up(locked, call, f"Its reconcile hook failed too. {cause}")
            case Returned():
                mark_succeeded(
                    locked, call, outcome, "No result came back, but it was found to have happened."
                )
                settle(locked)
            case DidNotHappen(reason):
                mark_failed(locked, call, f"No result came back, and it did not happen: {reason}")
                settle(locked)


def give_up(locked: WorkflowTx, call: CallRow, why: str) -> None:
    if _awaits_hook(call):
        request_resolution(locked, call, f"{call.reason}\n{why}")
        settle(locked)


def _awaits_hook(call: CallRow) -> bool:
    return call.status is CallStatus.UNKNOWN and call.resolution_id is None
