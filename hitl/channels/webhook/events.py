"""Turns a transaction's events into webhook deliveries, which are committed with it or not at all.

It runs as the transaction ends, so that an event's `data` is a state that the API could have shown.
"""

import traceback
from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from hitl import jobs, views
from hitl.alerts import raise_alert
from hitl.audit import Event
from hitl.engine.core import RecordedEvent, WorkflowTx
from hitl.logs import log
from hitl.records import reviews
from hitl.schemas.resources import Resource
from hitl.store.ids import new_id
from hitl.store.tables import ApprovalRow, DeliveryRow
from hitl.text import json_safe, to_json

OF_APPROVALS = (
    Event.APPROVAL_REQUESTED,
    Event.APPROVAL_REMINDED,
    Event.APPROVAL_ESCALATED,
    Event.DECISION_RECORDED,
    Event.APPROVAL_APPROVED,
    Event.APPROVAL_REJECTED,
    Event.APPROVAL_EXPIRED,
    Event.APPROVAL_CANCELLED,
    Event.APPROVAL_SUPERSEDED,
)
OF_CALLS = (
    Event.CALL_SUCCEEDED,
    Event.CALL_FAILED,
    Event.CALL_SKIPPED,
    Event.CALL_UNKNOWN,
    Event.CALL_RETRIED,
    Event.RESOLUTION_ANSWERED,
)
OF_WORKFLOWS = (Event.WORKFLOW_COMPLETED, Event.WORKFLOW_FAILED, Event.WORKFLOW_CANCELLED)
ANNOUNCED = (*OF_APPROVALS, *OF_CALLS, *OF_WORKFLOWS)


class _News(NamedTuple):
    event: Event
    call_id: str | None
    approval: ApprovalRow | None


def queue_deliveries(locked: WorkflowTx, recorded: list[RecordedEvent]) -> None:
    for news in _news(locked, recorded):
        if audiences := locked.policy.webhooks.audiences(_groups(news.approval)):
            body = _body(locked, news)
            for keys in audiences:
                delivery_id = new_id("msg")
                locked.tx.append(
                    DeliveryRow,
                    delivery_id=delivery_id,
                    tenant=locked.workflow.tenant,
                    workflow_key=locked.workflow.key,
                    event=news.event,
                    policy_keys=keys,
                    body=body,
                )
                jobs.enqueue(
                    locked.tx, jobs.Kind.WEBHOOK, delivery_id, tenant=locked.workflow.tenant
                )


def _news(locked: WorkflowTx, recorded: list[RecordedEvent]) -> Iterator[_News]:
    requested = {each.approval_id for each in recorded if each.event is Event.APPROVAL_REQUESTED}
    for event, call_id, approval_id in recorded:
        # Like a card, a request goes out once its preview is made.
        if event is Event.APPROVAL_PREVIEWED and approval_id not in requested:
            event = Event.APPROVAL_REQUESTED
        if event in ANNOUNCED:
            approval = reviews.get(locked.tx, ApprovalRow, approval_id) if approval_id else None
            if not (event is Event.APPROVAL_REQUESTED and approval and approval.preview_by):
                yield _News(event, call_id, approval)


def _groups(approval: ApprovalRow | None) -> set[str]:
    """Those that were asked, and those that it has been escalated to."""
    if approval is None:
        return set()
    asked = reviews.requirements_of(approval)
    told = {each.escalate_to for each in asked if each.escalate_to and approval.escalated}
    return {each.group for each in asked} | told


def _body(locked: WorkflowTx, news: _News) -> str:
    """If the subject cannot be rendered, the event names it instead, and the change stands."""
    envelope = {"type": news.event, "timestamp": f"{locked.tx.now:%Y-%m-%dT%H:%M:%S.%fZ}"}
    try:
        with locked.tx.isolated_reads():
            data = _subject(locked, news).model_dump(mode="json")
            return to_json(envelope | {"data": json_safe(data)})
    except Exception as error:
        if isinstance(error, sa.exc.DBAPIError) and error.connection_invalidated:
            raise
        _report(locked, news, error)
    ids = {
        "workflow_id": locked.workflow.workflow_id,
        "call_id": news.call_id,
        "approval_id": news.approval.review_id if news.approval else None,
    }
    return to_json({**envelope, "data": ids, "partial": True})


def _report(locked: WorkflowTx, news: _News, error: Exception) -> None:
    """Without the error's message, which may quote a value that was yet to be masked."""
    workflow, cause = locked.workflow, type(error).__name__
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("webhook.not_rendered", type=news.event.value, error=cause, stack=stack)
    detail = f"{workflow.workflow_id}: rendering {news.event} raised {cause}. It has only the ids."
    raise_alert(locked.tx, workflow.tenant, "A webhook was sent without its data", detail)


def _subject(locked: WorkflowTx, news: _News) -> Resource:
    tx, workflow = locked.tx, locked.workflow
    if news.approval and news.event in OF_APPROVALS:
        return views.approvals_of(tx, locked.roster, [news.approval])[0]
    if news.call_id:
        return views.get_call(tx, workflow.tenant, news.call_id)
    return views.get_workflow(tx, workflow.tenant, workflow.workflow_id)
