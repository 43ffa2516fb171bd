from collections import defaultdict

import sqlalchemy as sa

from hitl.engine.views.paging import Window, matching, require
from hitl.jobs import ADVANCING
from hitl.schemas.enums import CallStatus, WorkflowStatus
from hitl.schemas.resources import Call, Page, Resolution, Tokens, Workflow
from hitl.store.database import Tx
from hitl.store.tables import CallRow, JobRow, ResolutionRow, WorkflowRow


def workflow(tx: Tx, tenant: str, workflow_id: str) -> Workflow:
    return _workflows_of(tx, [workflow_row(tx, tenant, workflow_id)])[0]


def workflow_row(tx: Tx, tenant: str, workflow_id: str) -> WorkflowRow:
    rows = matching(WorkflowRow, tenant, workflow_id=workflow_id)
    return require(tx, rows, f"workflow {workflow_id}")


def workflows(
    tx: Tx, tenant: str, window: Window, *, status: WorkflowStatus | None = None
) -> Page[Workflow]:
    chosen = matching(WorkflowRow, tenant, status=status)
    rows, cursor = window.read(tx, chosen, WorkflowRow.key, newest_first=True)
    return Page(items=_workflows_of(tx, rows), next=cursor)


def workflow_progress(tx: Tx, tenant: str, workflow_id: str) -> tuple[WorkflowStatus, object]:
    """Its status, and a value that changes whenever it comes to wait for something else."""
    row = workflow_row(tx, tenant, workflow_id)
    of_turn = sa.select(CallRow.approval_id, CallRow.resolution_id).filter_by(
        workflow_key=row.key, checkpoint_id=row.checkpoint_id
    )
    return row.status, (row.checkpoint_id, set(tx.execute(of_turn)))


def call_progress(tx: Tx, tenant: str, call_id: str) -> tuple[CallStatus, object]:
    """Like `workflow_progress`."""
    row = _call_row(tx, tenant, call_id)
    return row.status, (row.approval_id, row.resolution_id)


def call(tx: Tx, tenant: str, call_id: str) -> Call:
    return calls_of(tx, [_call_row(tx, tenant, call_id)])[0]


def calls(tx: Tx, tenant: str, window: Window, *, status: CallStatus | None = None) -> Page[Call]:
    chosen = matching(CallRow, tenant, status=status)
    rows, cursor = window.read(tx, chosen, CallRow.seq, newest_first=True)
    return Page(items=calls_of(tx, rows), next=cursor)


def calls_of(tx: Tx, rows: list[CallRow]) -> list[Call]:
    resolutions = {}
    if asked := [row.resolution_id for row in rows if row.resolution_id]:
        found = tx.all(sa.select(ResolutionRow).where(ResolutionRow.review_id.in_(asked)))
        resolutions = {each.call_id: Resolution.model_validate(each) for each in found}
    return [
        Call.model_validate(row).model_copy(update={"resolution": resolutions.get(row.call_id)})
        for row in rows
    ]


def _call_row(tx: Tx, tenant: str, call_id: str) -> CallRow:
    return require(tx, matching(CallRow, tenant, call_id=call_id), f"call {call_id}")


def _workflows_of(tx: Tx, rows: list[WorkflowRow]) -> list[Workflow]:
    theirs = sa.select(CallRow).where(CallRow.workflow_key.in_([row.key for row in rows]))
    calls_by_workflow = defaultdict(list)
    for each in calls_of(tx, tx.all(theirs.order_by(CallRow.seq))):
        calls_by_workflow[each.workflow_id].append(each)
    delays = _delays_of(tx, rows)
    return [
        _workflow_of(row, calls_by_workflow[row.workflow_id], delays.get(row.key)) for row in rows
    ]


def _delays_of(tx: Tx, rows: list[WorkflowRow]) -> dict[int, str | None]:
    running = [str(row.key) for row in rows if row.status is WorkflowStatus.RUNNING]
    theirs = sa.select(JobRow).where(JobRow.kind.in_(ADVANCING), JobRow.key.in_(running))
    return {int(job.key): job.error for job in tx.all(theirs)} if running else {}


def _workflow_of(row: WorkflowRow, its_calls: list[Call], delay_reason: str | None) -> Workflow:
    return Workflow(
        workflow_id=row.workflow_id,
        agent=row.agent,
        status=row.status,
        output=row.output,
        error=row.error,
        delay_reason=delay_reason,
        checkpoint_id=row.checkpoint_id,
        pending_approvals=[
            each.approval_id
            for each in its_calls
            if each.status is CallStatus.WAITING and each.approval_id
        ],
        calls=its_calls,
        cumulative_tokens=Tokens(input=row.input_tokens, output=row.output_tokens),
        tenant=row.tenant,
        requested_by=row.requested_by,
        created_at=row.created_at,
    )
