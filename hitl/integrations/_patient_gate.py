"""The gate for a model that is told "pending" and makes the same call again, under a new id."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace

from hitl import limits
from hitl.client import AsyncClient, Client, errors
from hitl.client._gate import AlreadyRan, Blocked, Gate, Pending, Step, ToolUse
from hitl.schemas.enums import CallStatus
from hitl.text import digest_of

_log = logging.getLogger("hitl.client")


class PatientGate:
    """Remembers what was left waiting, so that a repeat hears how that request was answered.

    Asking afresh would not do: a request that was rejected meanwhile is finished, and not joined.
    """

    def __init__(self, client: Client | AsyncClient | None) -> None:
        self._gate = Gate(client)
        self._waiting: dict[str, str] = {}

    async def enter(
        self, use: ToolUse, wait: float, on_wait: Callable[[str], object] = lambda words: None
    ) -> Step:
        key = digest_of([use.workflow_id, use.tool, use.params])
        if call_id := self._waiting.get(key):
            step = await self._gate.aresume(call_id, use.tool, timeout=use.timeout)
        else:
            step = await self._request(use)
        if call_id := _unfinished(step):
            self._waiting[key] = call_id
            if wait:
                on_wait(_why(step))
                step = await self._gate.aresume(call_id, use.tool, wait=wait, timeout=use.timeout)
        lost_touch = isinstance(step, Blocked) and not isinstance(step.error, errors.NotFound)
        if not (_unfinished(step) or lost_touch):
            self._waiting.pop(key, None)
        return step

    async def _request(self, use: ToolUse) -> Step:
        """The tools are somebody else's, so a schema that cannot be used does not stop one."""
        why: object = "It is too large."
        if len(json.dumps(use.schema)) <= limits.SCHEMA_BYTES:
            step = await self._gate.aenter(use)
            if not (isinstance(step, Blocked) and isinstance(step.error, errors.InvalidSchema)):
                return step
            why = step.error
        _log.warning("%r is gated without its schema. %s", use.tool, why)
        given = [name for name in use.sensitive if name in use.params]
        return await self._gate.aenter(replace(use, schema=None, sensitive=given))


def _unfinished(step: Step) -> str | None:
    if isinstance(step, AlreadyRan) and step.call.status is CallStatus.STARTED:
        return step.call.call_id
    return step.call_id if isinstance(step, Pending) else None


def _why(step: Step) -> str:
    if isinstance(step, Pending):
        return step.hold or f"Waiting for approval: {step.approval_url}"
    return "Waiting for the same call to finish."
