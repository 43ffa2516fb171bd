"""The gate for a model that is told "pending" and makes the same call again, under a new id."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from hitl import limits
from hitl.client import AsyncClient, Client, errors
from hitl.client._gate import Gate, Go, Step
from hitl.client._stops import AlreadyRan, Blocked, Pending, Refused
from hitl.client._visit import TargetChanged, ToolUse
from hitl.client._waiting import Deadline
from hitl.schemas.enums import CallStatus, RiskTier
from hitl.schemas.resources import Call
from hitl.text import digest_of

_log = logging.getLogger("hitl.client")


class PatientGate:
    """Remembers calls whose end the model has not heard, so that its repeat hears of it.

    Asking afresh would not do: a request that was rejected meanwhile is finished, and not joined,
    and under a new id a call that may have happened would be approved and run again.
    """

    def __init__(self, client: Client | AsyncClient | None) -> None:
        self._gate = Gate(client, on_report=self._reported)
        self._waiting: dict[str, str] = {}
        self._known_use_ids: set[str] = set()
        self._moved: dict[str | None, str] = {}  # By id, the key of a call on its second target.
        self._unreported: dict[str, list[str]] = {}  # The keys of each call that we have claimed.

    async def enter(
        self, use: ToolUse, wait: float, on_wait: Callable[[str], object] = lambda words: None
    ) -> Step:
        deadline = Deadline(wait)
        step = await self._enter(use, wait, on_wait)
        if isinstance(step, Blocked) and isinstance(step.error, TargetChanged) and use.read_target:
            moved = replace(use, target=use.read_target())
            self._moved[use.tool_use_id] = _exact_key(moved, moved.params)
            step = await self._enter(moved, deadline.left, on_wait)
            if isinstance(step, Go):  # The server has cancelled the first, since they share an id.
                self._waiting.pop(_exact_key(use, use.params), None)
        return step

    async def _enter(self, use: ToolUse, wait: float, on_wait: Callable[[str], object]) -> Step:
        key = _key(use, use.params)
        # An approval is for the very same target. A call that may have run holds back any repeat
        # that looks the same to a reviewer, since that run may have changed the details.
        exact = _exact_key(use, use.params)
        step = await self._repeat(exact, key, use) or await self._request(use)
        if isinstance(step, Pending) and use.tool_use_id:
            self._known_use_ids.add(use.tool_use_id)
        if call_id := _unfinished(step):
            self._waiting[exact if isinstance(step, Pending) else key] = call_id
            # With no id, it shares the run. With one, it may be repeating a run that was cut off.
            if wait and (isinstance(step, Pending) or (_runs(step) and not use.tool_use_id)):
                on_wait(_why(step))
                step = await self._gate.aresume(call_id, use, wait=wait)
        lost_touch = isinstance(step, Blocked) and not isinstance(step.error, errors.NotFound)
        if not (_unfinished(step) or lost_touch):
            self._waiting.pop(exact, None)
            heard = self._waiting.pop(key, None)
            if isinstance(step, AlreadyRan | Refused):
                for other, call_id in self._waiting.copy().items():
                    if call_id == heard:
                        self._waiting.pop(other, None)
            for claimed in self._claimed_as(key):
                self._unreported.pop(claimed, None)
        if isinstance(step, Go):
            # After an edit, the model may repeat either.
            self._unreported[step.call_id] = [
                key,
                exact,
                _key(use, step.params),
                _exact_key(use, step.params),
            ]
        return step

    async def withdraw(self, use: ToolUse) -> None:
        """Cancels the call if it is pending. The same call again is then a new request."""
        for key in (self._moved.pop(use.tool_use_id, ""), _exact_key(use, use.params)):
            if (call_id := self._waiting.get(key)) and await self._gate.acancel(call_id):
                self._waiting.pop(key, None)

    async def withdraw_forgotten(self, tool_use_ids: Iterable[str]) -> None:
        """Cancels those that an earlier gate left pending, since no repeat can join them."""
        forgotten = set(tool_use_ids) - self._known_use_ids
        self._known_use_ids |= forgotten  # Even if it fails: an outage must not slow every turn.
        await self._gate.awithdraw(forgotten)

    async def _repeat(self, exact: str, key: str, use: ToolUse) -> Step | None:
        step: Step | None = None
        if call_id := self._known_as(exact):
            step = await self._gate.aresume(call_id, use)
        elif call_id := self._known_as(key):
            # The target's details or the metadata differ. So if reviewers have released that
            # call to run again, this one may not claim it, and needs an approval of its own.
            step = await self._gate.aoutcome(call_id)
        if step is None:
            return None
        is_unknown = isinstance(step, AlreadyRan) and step.call.status is CallStatus.UNKNOWN
        if is_unknown and not (use.tool_use_id or cast(AlreadyRan, step).call.approval_id):
            # The server decides: it answers with the same unknown call, unless the policy is in
            # shadow mode, where the agent may try again as it would without a gate.
            return None
        harmless = isinstance(step, AlreadyRan) and step.call.risk_tier is RiskTier.LOW
        return None if harmless and _runs(step) else step

    def _known_as(self, key: str) -> str | None:
        return self._waiting.get(key) or next(iter(self._claimed_as(key)), None)

    def _claimed_as(self, key: str) -> list[str]:
        """Works on a copy, since a delayed report arrives in another thread."""
        return [call_id for call_id, keys in self._unreported.copy().items() if key in keys]

    def _reported(self, call: Call) -> None:
        keys = self._unreported.pop(call.call_id, [])
        if call.status is CallStatus.UNKNOWN:
            self._waiting |= dict.fromkeys(keys, call.call_id)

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


def _key(use: ToolUse, params: Mapping[str, Any]) -> str:
    """Whoever joined another's request could approve it, or get by with its lower tier."""
    target = use.target and use.target.line
    asker = [use.requested_by, use.agent]
    return digest_of([use.workflow_id, use.tool, target, params, asker, use.risk_tier])


def _exact_key(use: ToolUse, params: Mapping[str, Any]) -> str:
    details = [use.target and use.target.digest, use.metadata]
    return f"{_key(use, params)} {digest_of(details)}"


def _runs(step: Step) -> bool:
    return isinstance(step, AlreadyRan) and step.call.status is CallStatus.STARTED


def _unfinished(step: Step) -> str | None:
    if isinstance(step, AlreadyRan) and (_runs(step) or step.call.status is CallStatus.UNKNOWN):
        return step.call.call_id
    return step.call_id if isinstance(step, Pending) else None


def _why(step: Step) -> str:
    if isinstance(step, Pending):
        return step.hold or f"Waiting for approval: {step.approval_url}"
    return "Waiting for the same call to finish."
