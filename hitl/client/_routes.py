"""Every route, written once. `Client` runs the same coroutines without an event loop."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from hitl import limits
from hitl.app.preview import Preview
from hitl.client import errors
from hitl.client._waiting import Deadline, through_an_outage, wait_while
from hitl.client._wire import Wire
from hitl.schemas import resources
from hitl.schemas.enums import WorkflowStatus
from hitl.schemas.requests import ID_PATTERN
from hitl.schemas.resources import Approval, Call, Claim, Page, Ruling, Suspension, Workflow
from hitl.text import truncate

Json = Mapping[str, Any]

_PROSE_CHARS = 50_000


class Routes:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    async def request(
        self,
        workflow_id: str,
        tool: str,
        params: Json,
        *,
        target: str | None = None,
        target_digest: str | None = None,
        risk_tier: str | None = None,
        tool_use_id: str | None = None,
        agent: str | None = None,
        metadata: Json | None = None,
        request: str | None = None,
        latest_message: str | None = None,
        reasoning: str | None = None,
        requested_by: str | None = None,
        preview: Preview | Json | None = None,
        state: Any = None,
        sensitive: Sequence[str] = (),
        sensitive_result: Sequence[str] | bool = False,
        schema: Json | None = None,
        per_caller: bool = False,
    ) -> Suspension | Ruling:
        """Asks to make a call. Even an allowed one must be claimed before it runs."""
        body = {
            "workflow_id": workflow_id,
            "tool": tool,
            "params": params,
            "target": target,
            "target_digest": target_digest,
            "risk_tier": risk_tier,
            "tool_use_id": tool_use_id,
            "agent": agent,
            "metadata": metadata,
            "request": _start_of(request),
            "latest_message": _start_of(latest_message),
            "reasoning": _start_of(reasoning),
            "requested_by": requested_by,
            "preview": vars(preview) if isinstance(preview, Preview) else preview,
            "state": state,
            "sensitive": sensitive or None,
            "sensitive_result": sensitive_result or None,
            "schema": schema,
            "per_caller": per_caller or None,
        }
        shape: Any = Suspension | Ruling
        answer: Suspension | Ruling = await self._wire.post(
            shape, "/action-request", body, repeatable=tool_use_id is not None
        )
        return answer

    async def claim(
        self,
        call_id: str,
        *,
        timeout: float | None = None,
        target: str | None = None,
        target_digest: str | None = None,
    ) -> Claim:
        """Takes the right to run a call once, within `timeout` seconds, on the request's target."""
        body = {"timeout": timeout, "target": target, "target_digest": target_digest}
        return await self._wire.post(Claim, f"/calls/{_id(call_id)}/claim", body)

    async def report(self, call_id: str, attempt: int, outcome: str, result: Any = None) -> Call:
        """Says how a claimed call ended: SUCCEEDED, FAILED (it did not happen) or UNKNOWN.

        It keeps trying through an outage of 90 seconds.
        """
        return await through_an_outage(
            self._wire, lambda: self._send_report(call_id, attempt, outcome, result)
        )

    async def _send_report(self, call_id: str, attempt: int, outcome: str, result: Any) -> Call:
        body = {"attempt": attempt, "outcome": outcome, "result": result}
        return await self._wire.post(Call, f"/calls/{_id(call_id)}/result", body, retries=0)

    async def call(self, call_id: str, *, wait: float = 0, while_: str | None = None) -> Call:
        """Reads a call, after waiting up to `wait` seconds (25 at most) for news of it."""
        return await self._wire.get(Call, f"/calls/{_id(call_id)}", _waiting(wait, while_))

    async def cancel_call(self, call_id: str) -> Call:
        """Withdraws a call that has not started. Its workflow goes on."""
        return await self._wire.post(Call, f"/calls/{_id(call_id)}/cancel", {}, repeatable=True)

    def calls(
        self, *, status: str | None = None, tool_use_id: str | None = None
    ) -> AsyncIterator[Call]:
        """Newest first."""
        return self._wire.every(Page[Call], "/calls", status=status, tool_use_id=tool_use_id)

    async def resolve(
        self,
        call_id: str,
        attempt: int,
        outcome: str,
        *,
        reason: str,
        result: Any = None,
        messages_seen: int | None = None,
    ) -> Call:
        """Says what became of an unknown call: SUCCEEDED, FAILED or RETRY."""
        body = {
            "attempt": attempt,
            "outcome": outcome,
            "reason": reason,
            "result": result,
            "messages_seen": messages_seen,
        }
        return await self._wire.post(Call, f"/calls/{_id(call_id)}/resolution", body)

    async def start(
        self,
        agent: str,
        input: str,
        *,
        workflow_id: str | None = None,
        requested_by: str | None = None,
        metadata: Json | None = None,
    ) -> Workflow:
        """Starts a hosted workflow. With a `workflow_id`, that is safe to repeat."""
        body = {
            "agent": agent,
            "input": input,
            "workflow_id": workflow_id,
            "requested_by": requested_by,
            "metadata": metadata,
        }
        return await self._wire.post(Workflow, "/workflows", body, repeatable=bool(workflow_id))

    async def workflow(self, workflow_id: str) -> Workflow:
        """Reads a workflow."""
        return await self._wire.get(Workflow, f"/workflows/{_id(workflow_id)}")

    async def wait(
        self, workflow_id: str, *, timeout: float = 60, while_: str = WorkflowStatus.RUNNING
    ) -> Workflow:
        """The workflow once it has left the status `while_`, or as it is after `timeout` s."""
        path, status = f"/workflows/{_id(workflow_id)}", while_.strip().upper()

        async def read(seconds: float) -> Workflow:
            return await self._wire.get(Workflow, path, _waiting(seconds, status))

        return await wait_while(self._wire, read, status, Deadline(timeout))

    def workflows(
        self, *, status: str | None = None, forked_from: str | None = None
    ) -> AsyncIterator[Workflow]:
        """Newest first."""
        return self._wire.every(
            Page[Workflow], "/workflows", status=status, forked_from=forked_from
        )

    async def send_message(
        self, workflow_id: str, input: str, *, idempotency_key: str | None = None
    ) -> Workflow:
        """Sends a hosted workflow another user message. One key delivers it only once."""
        path = f"/workflows/{_id(workflow_id)}/messages"
        return await self._wire.post_once(Workflow, path, {"input": input}, idempotency_key)

    async def cancel(self, workflow_id: str) -> Workflow:
        """Skips the calls that have not started, and ends the workflow."""
        path = f"/workflows/{_id(workflow_id)}/cancel"
        return await self._wire.post(Workflow, path, {}, repeatable=True)

    async def retry(self, workflow_id: str) -> Workflow:
        """Continues a failed workflow from its last checkpoint."""
        return await self._wire.post(Workflow, f"/workflows/{_id(workflow_id)}/retry", {})

    def checkpoints(
        self, workflow_id: str, *, status: str | None = None
    ) -> AsyncIterator[resources.Checkpoint]:
        """Oldest first, without their messages."""
        path = f"/workflows/{_id(workflow_id)}/checkpoints"
        return self._wire.every(Page[resources.Checkpoint], path, status=status)

    async def checkpoint(self, workflow_id: str, checkpoint_id: int) -> resources.FullCheckpoint:
        """Reads a checkpoint, with its messages."""
        path = f"/workflows/{_id(workflow_id)}/checkpoints/{_id(str(checkpoint_id))}"
        return await self._wire.get(resources.FullCheckpoint, path)

    async def fork(
        self,
        workflow_id: str,
        checkpoint_id: int,
        *,
        input: str | None = None,
        system: str | None = None,
        model: str | None = None,
        current_tools: bool = False,
        idempotency_key: str | None = None,
    ) -> Workflow:
        """Starts a new workflow from a checkpoint. In it, every call above LOW asks."""
        body = {
            "checkpoint_id": checkpoint_id,
            "input": input,
            "system": system,
            "model": model,
            "current_tools": current_tools,
        }
        path = f"/workflows/{_id(workflow_id)}/fork"
        return await self._wire.post_once(Workflow, path, body, idempotency_key)

    async def divergence(self, workflow_id: str) -> resources.Divergence:
        """Reads where a fork first differs from its parent."""
        path = f"/workflows/{_id(workflow_id)}/divergence"
        return await self._wire.get(resources.Divergence, path)

    def approvals(
        self, *, status: str | None = None, mine: bool = False
    ) -> AsyncIterator[Approval]:
        """Newest first. `mine` keeps those on which this token's reviewer may vote."""
        return self._wire.every(Page[Approval], "/approvals", status=status, mine=mine or None)

    async def approval(self, approval_id: str) -> Approval:
        """Reads an approval."""
        return await self._wire.get(Approval, f"/approvals/{_id(approval_id)}")

    async def decide(
        self,
        approval_id: str,
        decision: str,
        *,
        reason: str | None = None,
        params: Json | None = None,
        do_not_retry: bool = False,
        messages_seen: int | None = None,
    ) -> resources.Receipt:
        """Votes APPROVED, REJECTED, or EDITED with the `params` that change."""
        body = {
            "decision": decision,
            "reason": reason,
            "params": params,
            "do_not_retry": do_not_retry,
            "messages_seen": messages_seen,
        }
        path = f"/approvals/{_id(approval_id)}/decision"
        return await self._wire.post(resources.Receipt, path, body)

    def audit(
        self, *, workflow_id: str | None = None, approval_id: str | None = None
    ) -> AsyncIterator[resources.AuditEvent]:
        """Oldest first."""
        query = {"workflow_id": workflow_id, "approval_id": approval_id}
        return self._wire.every(Page[resources.AuditEvent], "/audit", **query)


def _id(text: str) -> str:
    """Anything else could lead to another route."""
    if not (isinstance(text, str) and re.fullmatch(ID_PATTERN, text)):
        raise errors.Invalid(f"{text!r:.200} is not an id.")
    return text


def _start_of(text: str | None) -> str | None:
    """A pasted document must not make the request too large to ask at all."""
    return truncate(text, _PROSE_CHARS) if isinstance(text, str) else text


def _waiting(seconds: float, while_: str | None) -> Json:
    return {"wait": round(min(seconds, limits.WAIT_SECONDS), 3) or None, "while": while_}
