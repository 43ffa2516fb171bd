from collections import defaultdict

import sqlalchemy as sa

from hitl import masks
from hitl.jobs import ADVANCING
from hitl.records import external_calls, waiting_messages
from hitl.records.workflows import secrets_of
from hitl.schemas.enums import CallStatus, WorkflowStatus
from hitl.schemas.resources import Call, Origin, Page, Resolution, Tokens, Workflow
from hitl.store.tables import CallRow, JobRow, ResolutionRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.views.approvals import delivery_errors
from hitl.views.masking import scrubbed
from hitl.views.paging import PageRequest, matching, require


def get_workflow(tx: Tx, tenant: str, workflow_id: str) -> Workflow:
    return _workflows_of(tx, [workflow_row(tx, tenant, workflow_id)])[0]


def workflow_row(tx: Tx, tenant: str, workflow_id: str) -> WorkflowRow:
    rows = matching(WorkflowRow, tenant, workflow_id=workflow_id)
    return require(tx, rows, f"workflow {workflow_id}")


def list_workflows(
    tx: Tx,
    tenant: str,
    window: PageRequest,
    *,
    status: WorkflowStatus | None = None,
    forked_from: str | None = None,
) -> Page[Workflow]:
    chosen = matching(WorkflowRow, tenant, status=status, parent_id=forked_from)
    rows, cursor = window.read(tx, chosen, WorkflowRow.key, newest_first=True)
    return Page(items=_workflows_of(tx, rows), next=cursor)


def workflow_progress(tx: Tx, tenant: str, workflow_id: str) -> tuple[WorkflowStatus, object]:
    """Its status, and a value that changes whenever it comes to wait for something else."""
    row = workflow_row(tx, tenant, workflow_id)
    if row.external:
        open_calls = external_calls.all_open(tx, row)
        waits = {(each.approval_id, each.resolution_id) for each in open_calls}
        return row.status, waits - {(None, None)}
    of_turn = sa.select(CallRow.approval_id, CallRow.resolution_id).filter_by(
        workflow_key=row.key, checkpoint_id=row.checkpoint_id
    )
    return row.status, (row.checkpoint_id, set(tx.execute(of_turn)))


def call_progress(tx: Tx, tenant: str, call_id: str) -> tuple[CallStatus, object]:
    """Like `workflow_progress`."""
    row = _call_row(tx, tenant, call_id)
    return row.status, (row.approval_id, row.resolution_id)


def get_call(tx: Tx, tenant: str, call_id: str) -> Call:
    return calls_of(tx, [_call_row(tx, tenant, call_id)])[0]


def list_calls(
    tx: Tx,
    tenant: str,
    window: PageRequest,
    *,
    status: CallStatus | None = None,
    workflow_id: str | None = None,
    tool_use_id: str | None = None,
) -> Page[Call]:
    chosen = matching(CallRow, tenant, status=status, tool_use_id=tool_use_id)
    if workflow_id is not None:
        key = sa.select(WorkflowRow.key).filter_by(tenant=tenant, workflow_id=workflow_id)
        chosen = chosen.where(CallRow.workflow_key == key.scalar_subquery())
    rows, cursor = window.read(tx, chosen, CallRow.seq, newest_first=True)
    return Page(items=calls_of(tx, rows), next=cursor)


def calls_of(tx: Tx, rows: list[CallRow]) -> list[Call]:
    resolutions = {}
    if asked := [row.resolution_id for row in rows if row.resolution_id]:
        found = tx.all(sa.select(ResolutionRow).where(ResolutionRow.review_id.in_(asked)))
        resolutions = {each.call_id: _resolution_of(each) for each in found}
    secrets = secrets_of(tx, {row.workflow_key for row in rows})
    return [_call_of(row, resolutions.get(row.call_id), secrets[row.workflow_key]) for row in rows]


def _resolution_of(row: ResolutionRow) -> Resolution:
    trouble = {"delivery_error": delivery_errors(row)}
    return Resolution.model_validate(row).model_copy(update=trouble)


def _call_of(row: CallRow, resolution: Resolution | None, secrets: list[str]) -> Call:
    masked = {
        "params": masks.mask_params(row.params, row.sensitive),
        "result": masks.mask_result(row.result, row.sensitive_result),
        "edited": bool(row.edits),
        "resolution": resolution and scrubbed(resolution, secrets, "reason"),
    }
    call = Call.model_validate(row).model_copy(update=masked)
    return scrubbed(call, secrets, "target", "result", "reason", "traceback")


def _call_row(tx: Tx, tenant: str, call_id: str) -> CallRow:
    return require(tx, matching(CallRow, tenant, call_id=call_id), f"call {call_id}")


def _workflows_of(tx: Tx, rows: list[WorkflowRow]) -> list[Workflow]:
    calls_by_workflow = defaultdict(list)
    hosted = [row.key for row in rows if not row.external]
    theirs = sa.select(CallRow).where(CallRow.workflow_key.in_(hosted)).order_by(CallRow.seq)
    call_rows = tx.all(theirs) if hosted else []
    call_rows += external_calls.open_and_latest(tx, [row.key for row in rows if row.external])
    for each in calls_of(tx, call_rows):
        calls_by_workflow[each.workflow_id].append(each)
    previewing = {each.call_id for each in call_rows if each.previewing}
    delays, waiting = _delays_of(tx, rows), waiting_messages.of_workflows(tx, rows)
    return [
        _workflow_of(
            row,
            calls_by_workflow[row.workflow_id],
            delays.get(row.key),
            previewing,
            waiting[row.key],
        )
        for row in rows
    ]


def _delays_of(tx: Tx, rows: list[WorkflowRow]) -> dict[int, str | None]:
    running = [str(row.key) for row in rows if row.status is WorkflowStatus.RUNNING]
    theirs = sa.select(JobRow).where(JobRow.kind.in_(ADVANCING), JobRow.key.in_(running))
    return {int(job.key): job.error for job in tx.all(theirs)} if running else {}


def _origin_of(row: WorkflowRow) -> Origin | None:
    if not (row.parent_id and row.parent_checkpoint_id):
        return None
    return Origin(
        workflow_id=row.parent_id, checkpoint_id=row.parent_checkpoint_id, changed=row.fork_changes
    )


def _workflow_of(
    row: WorkflowRow,
    its_calls: list[Call],
    delay_reason: str | None,
    previewing: set[str],
    waiting: list[str],
) -> Workflow:
    return Workflow(
        workflow_id=row.workflow_id,
        agent=row.agent,
        external=row.external,
        status=row.status,
        output=masks.scrub(row.output, row.secrets),
        error=masks.scrub(row.error, row.secrets),
        delay_reason=masks.scrub(delay_reason, row.secrets),
        checkpoint_id=row.checkpoint_id,
        pending_approvals=[
            each.approval_id
            for each in its_calls
            if each.status is CallStatus.WAITING
            and each.approval_id
            and each.call_id not in previewing
        ],
        waiting_messages=waiting,
        calls=its_calls,
        cumulative_tokens=Tokens(input=row.input_tokens, output=row.output_tokens),
        tenant=row.tenant,
        caller=row.caller,
        requested_by=row.requested_by,
        forked_from=_origin_of(row),
        created_at=row.created_at,
        purged_at=row.purged_at,
    )
