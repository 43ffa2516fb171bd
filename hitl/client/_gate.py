"""The step that every adapter takes before a tool runs. Private to hitl.

    gate = Gate(client)  # A Client, an AsyncClient, or None for HITL_URL and HITL_TOKEN.
    step = gate.enter(ToolUse(workflow_id=..., tool=..., params=..., schema=...), wait=0)
    if not isinstance(step, Go):
        return step.message, step.is_error
    try:
        result = tool(**step.params)
    except BaseException as error:
        step.report_error(error)
        raise
    step.report(result)
    return step.notice, result

`enter` requests, waits up to `wait` seconds, and claims. It raises none of the client's errors,
and answers with `Go` or with one of these, whose `message` is for the model:

- `Pending`: enter again later with the same use, or `resume` with its `call_id`.
- `Refused`: it will not run. `call.reason` says why.
- `AlreadyRan`: `call.status` and `call.result` are on record. It is no error if it succeeded.
- `Blocked`: the gate is unreachable, not set up, or refused the request. `error` says which.

Only `Go` lets the tool run, once, with `Go.params`. It has spent the claim, so enter just before
the run. Give a `tool_use_id` if the framework has one that survives a replay. With a `preview`,
give `look` to make it afresh after a wait.

Each method has an async twin: `aenter`, `aresume`, `areport` and `areport_error`. Either kind
works with either client. A `Gate` holds nothing open, and needs no closing.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx2

from hitl.client import errors
from hitl.client._clients import AsyncClient, Client
from hitl.client._results import ending_of, recordable
from hitl.client._routes import Routes
from hitl.client._stops import AlreadyRan, Blocked, Pending, Refused
from hitl.client._target import Target
from hitl.client._visit import Look, ToolUse, Visit
from hitl.client._wire import Wire, finish
from hitl.schemas.enums import Ending
from hitl.schemas.resources import Call, Claim
from hitl.text import edit_notice

__all__ = ["AlreadyRan", "Blocked", "Gate", "Go", "Pending", "Refused", "Step", "ToolUse"]

T = TypeVar("T")
Work = Callable[[Routes], Awaitable[T]]

_log = logging.getLogger("hitl.client")


@dataclass(frozen=True)
class Go:
    """Run the tool once with `params`, and report."""

    call_id: str
    attempt: int
    params: dict[str, Any] = field(repr=False)
    state: Any = field(repr=False)
    idempotency_key: str
    notice: str | None
    """If a reviewer edited the params: what to tell the model beside the result."""
    _gate: "Gate" = field(repr=False)

    @property
    def edited(self) -> bool:
        return self.notice is not None

    def report(self, result: Any = None, outcome: str = Ending.SUCCEEDED) -> None:
        """Takes any value. A report that cannot be delivered is logged, not raised."""
        self._reported(self._gate._block(self._reporting(result, outcome)))

    async def areport(self, result: Any = None, outcome: str = Ending.SUCCEEDED) -> None:
        # A cancelled caller has still run the tool.
        self._reported(await asyncio.shield(self._gate._await(self._reporting(result, outcome))))

    def report_error(self, error: BaseException) -> None:
        """`NotExecuted` is FAILED, and anything else is UNKNOWN."""
        self.report(*ending_of(error))

    async def areport_error(self, error: BaseException) -> None:
        await self.areport(*ending_of(error))

    def _reporting(self, result: Any, outcome: str) -> Work[Call]:
        return lambda api: api.report(self.call_id, self.attempt, outcome, recordable(result))

    def _reported(self, answer: Call | Blocked) -> None:
        if isinstance(answer, Blocked):
            _log.warning("The result of %s was not recorded. %s", self.call_id, answer.error)
        else:
            self._gate._on_report(answer)


Step = Go | Pending | Refused | AlreadyRan | Blocked


class Gate:
    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        on_report: Callable[[Call], object] = lambda call: None,
    ) -> None:
        self._wire, self._on_report = client._wire if client else None, on_report

    def enter(self, use: ToolUse, *, wait: float = 0, look: Look | None = None) -> Step:
        return self._block(lambda api: self._visit(api, wait, use.timeout).enter(use, look))

    async def aenter(self, use: ToolUse, *, wait: float = 0, look: Look | None = None) -> Step:
        return await self._await(lambda api: self._visit(api, wait, use.timeout).enter(use, look))

    def resume(
        self, call_id: str, tool: str, *, wait: float = 0, timeout: float | None = None
    ) -> Step:
        """Goes on with a call that was pending, if it is a call of `tool`."""
        return self._block(lambda api: self._visit(api, wait, timeout).resume(call_id, tool))

    async def aresume(
        self, call_id: str, tool: str, *, wait: float = 0, timeout: float | None = None
    ) -> Step:
        return await self._await(lambda api: self._visit(api, wait, timeout).resume(call_id, tool))

    def _visit(self, api: Routes, wait: float, timeout: float | None) -> Visit[Go]:
        return Visit(api, wait, timeout, self._go)

    def _go(self, call_id: str, claim: Claim, edit: dict[str, Any] | None) -> Go:
        notice = None if edit is None else edit_notice(edit)
        given = claim.attempt, claim.params, claim.state, claim.idempotency_key
        return Go(call_id, *given, notice, self)

    def _block(self, work: Work[T]) -> T | Blocked:
        return finish(self._over(httpx2.Client, work))

    async def _await(self, work: Work[T]) -> T | Blocked:
        return await self._over(httpx2.AsyncClient, work)

    async def _over(
        self, kind: type[httpx2.Client | httpx2.AsyncClient], work: Work[T]
    ) -> T | Blocked:
        """Without a client of that kind it connects afresh, which suits any loop and any fork."""
        try:
            if self._wire and isinstance(self._wire.http, kind) and not self._wire.http.is_closed:
                return await work(Routes(self._wire))
            target = self._wire.target if self._wire else Target.find()
            wire = Wire(target, kind(**target.http_options()))
            try:
                return await work(Routes(wire))
            finally:
                await wire.close()
        except errors.HitlError as error:
            return Blocked(error)
