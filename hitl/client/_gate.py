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

When the framework will never come back for a call that was pending, `withdraw` it.

Each method has an async twin, such as `aenter` and `areport`. Either kind works with either
client. A `Gate` holds nothing open, and needs no closing.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import httpx2

from hitl.client import errors
from hitl.client._binding import Binding, OwnRun
from hitl.client._clients import AsyncClient, Client
from hitl.client._results import ending_of, recordable
from hitl.client._routes import Routes
from hitl.client._stops import AlreadyRan, Blocked, Pending, Refused
from hitl.client._target import Target
from hitl.client._visit import Look, ReadTarget, ToolUse, Visit
from hitl.client._waiting import is_outage
from hitl.client._wire import Wire, finish
from hitl.schemas.enums import NOT_STARTED, CallStatus, Ending
from hitl.schemas.resources import Call, Claim
from hitl.text import edit_notice

__all__ = ["AlreadyRan", "Blocked", "Gate", "Go", "Pending", "Refused", "Step", "ToolUse"]

T = TypeVar("T")
Work = Callable[[Routes], Awaitable[T]]

_log = logging.getLogger("hitl.client")

_INTERRUPTED_SECONDS = 2


class Resumed(NamedTuple):
    """What `resume` needs to know of a call whose params it does not have."""

    tool: str
    target: Binding | None
    read_target: ReadTarget
    timeout: float | None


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
    _run: OwnRun = field(repr=False)

    @property
    def edited(self) -> bool:
        return self.notice is not None

    def report(
        self, result: Any = None, outcome: str = Ending.SUCCEEDED, *, wait: float | None = None
    ) -> None:
        """Takes any value, and keeps trying through an outage. It logs a failure, and returns.

        After `wait` seconds it goes on in the background, for as long as the process lives.
        """
        self._run.end()
        result = recordable(result)
        if wait is None:
            return self._reported(self._deliver(result, outcome))
        thread = threading.Thread(
            target=lambda: self._reported(self._deliver(result, outcome, afresh=True)),
            name="hitl-report",
            daemon=True,
        )
        thread.start()
        thread.join(wait)

    async def areport(
        self, result: Any = None, outcome: str = Ending.SUCCEEDED, *, wait: float | None = None
    ) -> None:
        """The report goes on in the background after `wait` seconds, or a cancellation.

        A cancellation takes effect at the caller's next `await`, so that it still gets its value.
        """
        self._run.end()
        result = recordable(result)
        if wait is None:
            try:
                answer = await self._gate._await(
                    lambda api: api._send_report(self.call_id, self.attempt, outcome, result)
                )
            except asyncio.CancelledError:
                self._deliver_in_thread(result, outcome)
                return _cancel_at_next_await()
            if not (isinstance(answer, Blocked) and is_outage(answer.error)):
                return self._reported(answer)
        try:
            await asyncio.wait([self._deliver_in_thread(result, outcome)], timeout=wait)
        except asyncio.CancelledError:
            _cancel_at_next_await()

    def report_error(self, error: BaseException) -> None:
        """`NotExecuted` is FAILED, and anything else is UNKNOWN."""
        self.report(*ending_of(error), wait=wait_after(error))

    async def areport_error(self, error: BaseException) -> None:
        await self.areport(*ending_of(error), wait=wait_after(error))

    def _deliver(self, result: Any, outcome: str, *, afresh: bool = False) -> Call | Blocked:
        def work(api: Routes) -> Awaitable[Call]:
            return api.report(self.call_id, self.attempt, outcome, result)

        return finish(self._gate._over(httpx2.Client, work, afresh=afresh))

    def _deliver_in_thread(self, result: Any, outcome: str) -> asyncio.Future[Call | Blocked]:
        """The thread outlives the event loop and the client, and the process waits for it."""
        pool = ThreadPoolExecutor(1, "hitl-report")
        delivery = pool.submit(self._deliver, result, outcome, afresh=True)
        delivery.add_done_callback(lambda done: self._reported(done.result()))
        pool.shutdown(wait=False)
        return asyncio.wrap_future(delivery)

    def _reported(self, answer: Call | Blocked) -> None:
        if isinstance(answer, Blocked):
            _log.warning("The result of %s was not recorded. %s", self.call_id, answer.error)
        else:
            self._gate._on_report(answer)


def wait_after(error: BaseException) -> float | None:
    """Whoever cancelled or interrupted the run should not have to wait out an outage."""
    return None if isinstance(error, Exception) else _INTERRUPTED_SECONDS


def _cancel_at_next_await() -> None:
    """A timeout withdraws its cancellation as its block ends, and is then not repeated."""
    task = asyncio.current_task()
    assert task is not None

    def cancel() -> None:
        if task.cancelling() and not task.done():
            task.uncancel()
            task.cancel()

    task.get_loop().call_soon(cancel)


Step = Go | Pending | Refused | AlreadyRan | Blocked


class Gate:
    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        on_report: Callable[[Call], object] = lambda call: None,
    ) -> None:
        self._wire, self._on_report = client._wire if client else None, on_report

    def enter(self, use: ToolUse, *, wait: float = 0, look: Look | None = None) -> Step:
        return self._block(self._entering(use, wait, look))

    async def aenter(self, use: ToolUse, *, wait: float = 0, look: Look | None = None) -> Step:
        return await self._await(self._entering(use, wait, look))

    def resume(self, call_id: str, use: Resumed | ToolUse, *, wait: float = 0) -> Step:
        """Goes on with a call that was pending, if it is of this tool and for this target."""
        return self._block(lambda api: self._visit(api, use, wait).resume(call_id, use.tool))

    async def aresume(self, call_id: str, use: Resumed | ToolUse, *, wait: float = 0) -> Step:
        return await self._await(lambda api: self._visit(api, use, wait).resume(call_id, use.tool))

    async def aoutcome(self, call_id: str) -> Refused | AlreadyRan | Blocked | None:
        """What became of a call, without claiming it. None if it has yet to start."""
        call = await self._await(lambda api: api.call(call_id))
        if isinstance(call, Blocked):
            return call
        if call.status in NOT_STARTED:
            return None
        return Refused(call) if call.status is CallStatus.SKIPPED else AlreadyRan(call)

    def withdraw(self, tool_use_ids: Collection[str]) -> bool:
        """Cancels those of these calls that have not started. It logs a failure, and is False."""
        return not tool_use_ids or _withdrawn(self._block(partial(_withdraw, tool_use_ids)))

    async def awithdraw(self, tool_use_ids: Collection[str]) -> bool:
        return not tool_use_ids or _withdrawn(await self._await(partial(_withdraw, tool_use_ids)))

    async def acancel(self, call_id: str) -> bool:
        """`awithdraw`, for one call by its own id."""
        return _withdrawn(await self._await(partial(_cancel, call_id)))

    def _entering(self, use: ToolUse, wait: float, look: Look | None) -> Work[Step]:
        return lambda api: self._visit(api, use, wait).enter(use, look)

    def _visit(self, api: Routes, use: Resumed | ToolUse, wait: float) -> Visit[Go]:
        return Visit(api, wait, use.timeout, use.target, use.read_target, self._go)

    def _go(
        self, target: Binding | None, call_id: str, claim: Claim, edit: dict[str, Any] | None
    ) -> Go:
        notice = None if edit is None else edit_notice(edit)
        given = claim.attempt, claim.params, claim.state, claim.idempotency_key
        return Go(call_id, *given, notice, self, OwnRun(target, call_id))

    def _block(self, work: Work[T]) -> T | Blocked:
        return finish(self._over(httpx2.Client, work))

    async def _await(self, work: Work[T]) -> T | Blocked:
        return await self._over(httpx2.AsyncClient, work)

    async def _over(
        self, kind: type[httpx2.Client | httpx2.AsyncClient], work: Work[T], *, afresh: bool = False
    ) -> T | Blocked:
        """Without a client of that kind it connects afresh, which suits any loop and any fork."""
        try:
            shared = None if afresh else self._wire
            if shared and isinstance(shared.http, kind) and not shared.http.is_closed:
                return await work(Routes(shared))
            target = self._wire.target if self._wire else Target.find()
            wire = Wire(target, kind(**target.http_options()))
            try:
                return await work(Routes(wire))
            finally:
                await wire.close()
        except errors.HitlError as error:
            return Blocked(error)


async def _withdraw(tool_use_ids: Collection[str], api: Routes) -> None:
    for use_id in tool_use_ids:
        # In this order, a call that is approved meanwhile is not missed.
        for status in (CallStatus.WAITING, CallStatus.READY):
            async for call in api.calls(status=status, tool_use_id=use_id):
                if call.tool_use_id == use_id:  # An older server ignores the filter.
                    await _cancel(call.call_id, api)


async def _cancel(call_id: str, api: Routes) -> None:
    with suppress(errors.AlreadyStarted):
        await api.cancel_call(call_id)


def _withdrawn(answer: Blocked | None) -> bool:
    if answer:
        _log.warning("A call that will not run could not be withdrawn. %s", answer.error)
    return answer is None
