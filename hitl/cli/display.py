"""Workflows, calls and conversations, as a person reads them.

JOINED: What a call will change, as a person reads it in a terminal.
"""

import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from hitl import limits
from hitl.cli import output
from hitl.cli.api_client import ApiClient
from hitl.client import errors
from hitl.errors import HitlError
from hitl.previews import FieldChange, RenderedPreview, render_preview
from hitl.schemas.enums import CallStatus, WorkflowStatus
from hitl.schemas.resources import Approval, Call, Workflow
from hitl.text import truncate

_RESULT_CHARS = 2000
# A busy server answers a request to wait at once.
_PAUSE_SECONDS = 0.1


def wait_for_workflow(api: ApiClient, workflow_id: str, seconds: float) -> Workflow:
    """The workflow once it has paused or ended, or as it stands when the time is up."""
    deadline, path = time.monotonic() + seconds, f"/workflows/{workflow_id}"
    workflow = api.get(Workflow, path)
    # An external one goes on whenever its caller likes.
    while not workflow.external and workflow.status is WorkflowStatus.RUNNING:
        if (left := deadline - time.monotonic()) <= 0:
            break
        time.sleep(_PAUSE_SECONDS)
        query = {"wait": round(min(left, limits.WAIT_SECONDS), 3), "while": WorkflowStatus.RUNNING}
        workflow = api.get(Workflow, path, **query)
    return workflow


def show_answer_result(api: ApiClient, workflow_id: str, call_id: str, seconds: float) -> None:
    """Says what followed an answer. A reviewer who cannot see the workflow hears of the call."""
    try:
        show_status(wait_for_workflow(api, workflow_id, seconds))
    except errors.NotFound:
        # It may be an external call, which could stay ready for a day, so there is no wait.
        call = api.get(Call, f"/calls/{call_id}")
        output.say(f"The call's status is {call.status}.")
        output.suggest(f"hitl calls show {call_id}")


def wait_and_show(api: ApiClient, done: str, workflow_id: str, wait: int, as_json: bool) -> None:
    """Says what was done, then what came of it. The command fails if the workflow does."""
    if not as_json:
        output.say(done)
    workflow = wait_for_workflow(api, workflow_id, wait)
    if as_json:
        output.print_json(workflow)
    if workflow.status is WorkflowStatus.FAILED:
        raise HitlError(
            f"The workflow failed. {workflow.error}\n"
            f"Once that is mended, run `hitl workflows retry {workflow_id}`."
        )
    if not as_json:
        show_status(workflow)


def show_status(workflow: Workflow) -> None:
    """Where a workflow has got to, and what to do about it."""
    match workflow.status:
        case WorkflowStatus.COMPLETED if workflow.external:
            output.say("The agent runs elsewhere, and has no call open.")
        case WorkflowStatus.COMPLETED:
            output.say("The agent finished:")
            output.quote(workflow.output or "")
        case WorkflowStatus.FAILED:
            output.say("The workflow failed:")
            output.quote(workflow.error or "")
        case WorkflowStatus.PAUSED_FOR_APPROVAL:
            output.say("The agent waits for approval of:")
            for call in workflow.calls:
                if call.approval_id in workflow.pending_approvals:
                    output.say(f"  {call.approval_id}  {output.invocation(call.tool, call.params)}")
        case WorkflowStatus.PAUSED_FOR_RESOLUTION if any(map(needs_resolution, workflow.calls)):
            output.say("The agent waits for someone to say what became of:")
            for call in filter(needs_resolution, workflow.calls):
                output.say(f"  {call.call_id}  {output.invocation(call.tool, call.params)}")
        case WorkflowStatus.RUNNING if held := _held(workflow):
            output.say(f"Its call of {held.tool} cannot start yet:")
            output.quote(held.reason or "")
        case WorkflowStatus.RUNNING if workflow.external:
            output.say("The agent runs elsewhere. It is for it to claim its call, and report back.")
        case WorkflowStatus.RUNNING if workflow.delay_reason:
            output.say("The workflow is delayed, and will be tried again:")
            output.quote(workflow.delay_reason)
        case status:
            output.say(f"The workflow is {status.lower().replace('_', ' ')}.")
    output.suggest(*next_steps(workflow), f"hitl workflows show {workflow.workflow_id}")


def next_steps(workflow: Workflow) -> Iterator[str]:
    if workflow.purged_at:
        yield f"hitl audit export --workflow {workflow.workflow_id}"
        return
    for approval_id in workflow.pending_approvals:
        yield f"hitl approvals show {approval_id}"
        yield f"hitl approvals approve {approval_id}"
    for call in filter(needs_resolution, workflow.calls):
        yield f"hitl calls show {call.call_id}"
    if workflow.forked_from:
        yield f"hitl workflows diff {workflow.workflow_id}"
    if workflow.status is WorkflowStatus.FAILED:
        yield f"hitl workflows retry {workflow.workflow_id}"
    elif workflow.status is WorkflowStatus.RUNNING and _held(workflow):
        yield "hitl hold --list"
    elif workflow.external:
        if workflow.calls and not needs_resolution(latest := workflow.calls[-1]):
            yield f"hitl calls show {latest.call_id}"
    elif workflow.status is WorkflowStatus.COMPLETED:
        yield f'hitl workflows send {workflow.workflow_id} "..."'
    elif workflow.status is WorkflowStatus.RUNNING:
        yield "hitl doctor  # if it does not move on"


def purge_note(workflow: Workflow) -> str | None:
    at = workflow.purged_at
    return f"{output.when(at)}. The conversation, params and results were erased." if at else None


def show_params_unless_purged(values: dict[str, Any], api: ApiClient, workflow_id: str) -> None:
    """Erased params must not pass for a call that had none."""
    try:
        erased = not values and purge_note(api.get(Workflow, f"/workflows/{workflow_id}"))
    except errors.NotFound:  # A reviewer sees the call, but not its workflow.
        output.say("\nIt has no params, or they were purged.")
        return
    if erased:
        output.say(f"\nPurged {erased}")
    else:
        show_params(values)


def fork_fields(workflow: Workflow) -> dict[str, str]:
    """The fields that only a fork has."""
    if not (at := workflow.forked_from):
        return {}
    return {
        "Fork of": f"{at.workflow_id}, at checkpoint {at.checkpoint_id}",
        "Changed": ", ".join(at.changed) or "nothing",
    }


def delay_reason(workflow: Workflow) -> str | None:
    """Why a running workflow does not move on."""
    held = _held(workflow) if workflow.status is WorkflowStatus.RUNNING else None
    return held.reason if held else workflow.delay_reason


def needs_resolution(call: Call) -> bool:
    """Whether people have been asked what became of it, and have yet to say."""
    asked = call.resolution if call.status is CallStatus.UNKNOWN else None
    return asked is not None and asked.outcome is None


def show_params(values: dict[str, Any]) -> None:
    """Whole, since they are what a reviewer answers for."""
    output.say()
    output.heading("Params")
    for name, value in values.items():
        label = output.one_line(name)
        if isinstance(value, str) and "\n" in value:
            output.say(f"  {label} =")
            output.quote(value)
        else:
            output.say(f"  {label} = {output.as_text(value)}")
    if not values:
        output.say("  none")


def show_traceback(call: Call) -> None:
    if call.traceback:
        output.say()
        output.heading(f"{call.tool} raised ({call.call_id})")
        output.quote(call.traceback)


def show_conversation(messages: list[dict[str, Any]], *, start: int = 0) -> None:
    for title, text in chain.from_iterable(islice(message_sections(messages), start, None)):
        output.say()
        output.heading(title)
        output.quote(text)


def message_sections(messages: list[dict[str, Any]]) -> Iterator[list[tuple[str, str]]]:
    """For each message, its titles and texts."""
    tools: dict[str, str] = {}
    for message in messages:
        told = (_describe_block(message["role"], block, tools) for block in message["content"])
        yield [(title, text) for title, text in told if text]


def _describe_block(role: str, block: dict[str, Any], tools: dict[str, str]) -> tuple[str, str]:
    """`tools` remembers each call's tool, for its result."""
    match block:
        case {"type": "text", "text": text, "reviewer": True}:
            return "Reviewer", text
        case {"type": "text", "text": text, "admin": admin}:
            return f"{admin}, as if from the user", text
        case {"type": "text", "text": text}:
            return "User" if role == "user" else "Agent", text
        case {"type": "thinking", "thinking": text}:
            return "Agent thinks", text
        case {"type": "tool_use", "id": use_id, "name": tool, "input": given}:
            tools[use_id] = tool
            return f"Agent calls {tool}", output.as_text(given)
        case {"type": "tool_result", "tool_use_id": use_id, "content": content}:
            kind = "Error" if block.get("is_error") else "Result"
            return f"{kind} of {tools.get(use_id, 'a call')}", truncate(str(content), _RESULT_CHARS)
    return "Agent", f"[{block['type']}]"


def _held(workflow: Workflow) -> Call | None:
    ready = (call for call in workflow.calls if call.status is CallStatus.READY)
    return next((call for call in ready if call.reason), None)


def show_preview(approval: Approval) -> None:
    depiction = _depiction(approval)
    if depiction == RenderedPreview() and not approval.preview_error:
        return
    output.say()
    output.heading("Preview")
    if approval.preview_error:
        output.verdict("FAIL", f"The preview failed. {approval.preview_error}")
    for warning in depiction.warnings:
        output.verdict("WARN", warning)
    if depiction.summary:
        output.say(f"  {output.one_line(depiction.summary)}")
    for change in depiction.changes:
        _show_change(change)
    for statement in depiction.statements:
        if statement.summary not in depiction.summary:
            output.say(f"  {statement.summary}")
        output.quote(statement.text)
    if mail := depiction.mail:
        if mail.audience not in depiction.summary:
            output.say(f"  A message to {mail.audience}.")
        for header, addresses in (*mail.recipients, ("Subject", (mail.subject,))):
            output.say(f"  {header}: {output.one_line(', '.join(addresses))}")
        output.quote(mail.body)


def _depiction(approval: Approval) -> RenderedPreview:
    """With no hook, the API's `preview` only repeats what the params give."""
    own = render_preview(approval.params)
    given = approval.preview or {"summary": own.summary}
    if (given["summary"], given.get("before"), given.get("after")) == (own.summary, None, None):
        return own
    return render_preview(approval.params, approval.preview)


def _show_change(change: FieldChange) -> None:
    name = f"  {change.field or 'value'}:"
    if change.lines:
        output.say(name)
        output.quote("\n".join(f"{line.mark} {line.text}" for line in change.lines))
    elif change.is_same:
        output.say(f"{name} {change.before} (unchanged)")
    else:
        output.say(f"{name} {change.before or '(none)'} → {change.after or '(none)'}")
