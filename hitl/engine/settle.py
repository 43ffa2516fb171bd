"""Carries out the plan. Every use case ends here."""

from datetime import datetime

from hitl import jobs
from hitl.audit import Event
from hitl.engine.core import WorkflowTx
from hitl.engine.plan import Plan, Step, plan
from hitl.engine.transitions import skip
from hitl.records import calls, external_calls, workflows
from hitl.schemas.enums import CallStatus, WorkflowStatus
from hitl.store.tables import Awaits, CallRow

_JOBS = {Step.ASK_MODEL: jobs.Kind.ASK_MODEL, Step.RUN_CALL: jobs.Kind.RUN_CALL}
_STATUSES = {
    Step.ASK_MODEL: (WorkflowStatus.RUNNING, Event.WORKFLOW_RESUMED),
    Step.RUN_CALL: (WorkflowStatus.RUNNING, Event.WORKFLOW_RESUMED),
    Step.AWAIT_RESULT: (WorkflowStatus.RUNNING, Event.WORKFLOW_RESUMED),
    Step.AWAIT_PREVIEW: (WorkflowStatus.RUNNING, Event.WORKFLOW_RESUMED),
    Step.AWAIT_APPROVAL: (WorkflowStatus.PAUSED_FOR_APPROVAL, Event.WORKFLOW_PAUSED),
    Step.AWAIT_RESOLUTION: (WorkflowStatus.PAUSED_FOR_RESOLUTION, Event.WORKFLOW_PAUSED),
    Step.COMPLETE: (WorkflowStatus.COMPLETED, Event.WORKFLOW_COMPLETED),
}


def settle(
    locked: WorkflowTx, *, not_before: datetime | None = None, turn: list[CallRow] | None = None
) -> Step:
    """Skips what must not run, sets the workflow's status, and leaves a job if there is work.

    A caller that already has the open calls passes them as `turn`, and saves a query.
    """
    next_up = current_plan(locked) if turn is None else plan(locked.workflow, turn)
    while next_up.step is Step.SKIP:
        for each in next_up.skips:
            skip(locked, each.call, each.code, each.reason)
        next_up = current_plan(locked)

    if next_up.step in _STATUSES:
        status, event = _STATUSES[next_up.step]
        if status is not locked.workflow.status:
            locked.workflow = workflows.move(locked.tx, locked.workflow, status)
            locked.record(event, status=status)
    key, tenant = str(locked.workflow.key), locked.workflow.tenant
    if kind := _JOBS.get(next_up.step):
        jobs.ensure(locked.tx, kind, key, tenant=tenant, due_at=not_before)
    elif next_up.call and next_up.call.status is CallStatus.STARTED:
        # The runner's own job, unless that was withdrawn. It wakes when the result is overdue.
        overdue_at = next_up.call.deadline and next_up.call.deadline + locked.engine.grace
        jobs.ensure(locked.tx, jobs.Kind.RUN_CALL, key, tenant=tenant, due_at=overdue_at)
    return next_up.step


def current_plan(locked: WorkflowTx) -> Plan:
    workflow = locked.workflow
    if workflow.external and workflow.status is not WorkflowStatus.CANCELLED:
        return plan(workflow, external_calls.status_defining_calls(locked.tx, workflow))
    return plan(workflow, open_turn(locked))


def open_turn(locked: WorkflowTx) -> list[CallRow]:
    if locked.workflow.external:
        return external_calls.all_open(locked.tx, locked.workflow)
    awaited = locked.workflow.awaits is Awaits.RESULTS
    return calls.of_turn(locked.tx, locked.workflow) if awaited else []
