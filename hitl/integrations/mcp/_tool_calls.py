"""A `tools/call`, from the gate's answer to the report of its run."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import anyio
from mcp import types

from hitl.client._binding import Binding
from hitl.client._gate import Go
from hitl.client._visit import ToolUse
from hitl.errors import ConfigError, HitlError
from hitl.integrations._patient_gate import PatientGate
from hitl.integrations._terms import Background, Terms
from hitl.integrations.mcp._results import for_the_record, said, with_notice
from hitl.integrations.mcp._upstream import Json, NotDelivered, ServerGone, Upstream, meta_of
from hitl.schemas.enums import Ending

Progress = Callable[[str], Awaitable[None]]

_log = logging.getLogger("hitl.mcp")

_PROGRESS_SECONDS = 5
# A client that is kept waiting gives up, and loses the result. The report goes on without it.
_REPORT_WAIT_SECONDS = 2
_ROUND_PREFIX = "hitl-round-"


@dataclass(frozen=True)
class Options:
    workflow_id: str
    target: Binding
    terms: Terms[None]
    prefix: str
    wait: float
    timeout: float


@dataclass(frozen=True)
class _Run:
    go: Go
    tool: Json
    deadline: float


class ToolCalls:
    def __init__(self, upstream: Upstream, gate: PatientGate, options: Options) -> None:
        self._upstream, self._gate, self._options = upstream, gate, options
        self._awaiting_input: dict[str, tuple[_Run, Json]] = {}

    async def answer(self, params: Json, progress: Progress) -> Json | types.ErrorData:
        name, arguments = params.get("name"), params.get("arguments")
        if not (isinstance(name, str) and isinstance(arguments, dict | None)):
            problem = "A call needs a `name`, and its `arguments` must be an object."
            return types.ErrorData(code=types.INVALID_PARAMS, message=problem)
        meta = meta_of(params)
        if (state := params.get("requestState")) is not None:
            return await self._next_round(str(state), params.get("inputResponses"), meta)

        options, began = self._options, anyio.current_time()
        try:
            with anyio.fail_after(options.timeout):
                tools = await self._upstream.tools(meta)
            options.terms.check_names([options.prefix + each for each in tools])
            if (tool := tools.get(name)) is None:
                raise HitlError(f"The MCP server lists no tool named {name[:200]!r}.")
            if (tool.get("execution") or {}).get("taskSupport") == "required":
                raise HitlError("Its tool runs only as an MCP task, which hitl cannot gate.")
            use = self._use(tool, arguments or {}, meta)
        except TimeoutError:
            return said("This call was not run. The MCP server did not list its tools in time.")
        except HitlError as error:
            if isinstance(error, ConfigError):
                _log.error("%s", error)
            return said(f"This call was not run. {error}")
        wait = max(0, began + options.wait - anyio.current_time())
        return await self._through_gate(use, tool, meta, wait, progress)

    def _use(self, tool: Json, arguments: Json, meta: Json) -> ToolUse:
        """Nothing that the server says of its tool, such as "read only", bears on the tier."""
        client = meta.get(types.CLIENT_INFO_META_KEY) or self._upstream.client_info
        name = client.get("name") if isinstance(client, dict) else None
        use = self._options.terms.use(
            None,
            conversation=self._options.workflow_id,
            identity=None,
            tool=self._options.prefix + tool["name"],
            params=arguments,
            schema=tool.get("inputSchema") or {},
            background=Background(agent=name if isinstance(name, str) else None),
            detect_target=lambda: self._options.target,
        )
        # A client's repeat has a new id. With none, it joins the unfinished call.
        return replace(use, tool_use_id=None)

    async def _through_gate(
        self, use: ToolUse, tool: Json, meta: Json, wait: float, progress: Progress
    ) -> Json | types.ErrorData:
        async def keep_telling(words: str) -> None:
            while True:
                await progress(words)
                await anyio.sleep(_PROGRESS_SECONDS)

        step = None
        try:
            async with anyio.create_task_group() as tasks:
                step = await self._gate.enter(
                    use, wait, on_wait=lambda words: tasks.start_soon(keep_telling, words)
                )
                tasks.cancel_scope.cancel()
            await anyio.lowlevel.checkpoint_if_cancelled()
        except anyio.get_cancelled_exc_class():
            if isinstance(step, Go):
                await _report(step, "The client gave up before it was sent.", Ending.FAILED)
            raise
        assert step is not None
        if not isinstance(step, Go):
            return said(step.message, is_error=step.is_error or "outputSchema" in tool)
        return await self._run(_Run(step, tool, anyio.current_time() + self._options.timeout), meta)

    async def _next_round(
        self, state: str, responses: object, meta: Json
    ) -> Json | types.ErrorData:
        """The client's answers to the server's questions. Its tool and params are not looked at."""
        run, more = self._awaiting_input.pop(state, (None, {}))
        if run is None or anyio.current_time() >= run.deadline:
            return said("This call cannot go on: it has ended, or the answers came too late.")
        return await self._run(
            run, meta, more | ({"inputResponses": responses} if responses else {})
        )

    async def _run(self, run: _Run, meta: Json, more: Json | None = None) -> Json | types.ErrorData:
        # Built anew, so that no key that the gate has not seen can change what runs.
        params = {"name": run.tool["name"], "arguments": run.go.params, **(more or {})}
        if meta:
            params["_meta"] = meta
        try:
            with anyio.fail_after(run.deadline - anyio.current_time()):
                answer = await self._upstream.ask("tools/call", params, run.tool.get("inputSchema"))
        except TimeoutError:
            limit = f"{self._options.timeout:g} s"
            return await _lost(run.go, f"The MCP server gave no result within {limit}.")
        except NotDelivered as error:
            if more is not None:  # An earlier round did arrive.
                return await _lost(run.go, str(error))
            await _report(run.go, str(error), Ending.FAILED)
            return said(run.go.notice, f"This call was not run. {error}")
        except ServerGone as gone:
            return await _lost(run.go, str(gone))
        except anyio.get_cancelled_exc_class():
            await _lost(run.go, "It was cancelled while it ran.")
            raise
        if isinstance(answer, types.JSONRPCResponse):
            return await self._finish(run, answer.result)
        refusal = answer.error
        if refusal.code == types.URL_ELICITATION_REQUIRED:  # The client must open a page first.
            await _report(run.go, refusal.message, Ending.FAILED)
            return refusal
        return await _lost(run.go, f"It ended with MCP error {refusal.code}: {refusal.message}")

    async def _finish(self, run: _Run, result: Json) -> Json:
        match result.get("resultType", "complete"):
            case "complete":
                # An error does not say how far the tool had got.
                ending = Ending.UNKNOWN if result.get("isError") else Ending.SUCCEEDED
                await _report(run.go, for_the_record(result), ending)
                return with_notice(result, run.go.notice, run.tool.get("outputSchema"))
            case "input_required":
                return result | {"requestState": self._hold_open(run, result.get("requestState"))}
            case other:
                return await _lost(run.go, f"The proxy cannot follow a result of type {other!r}.")

    def _hold_open(self, run: _Run, state: str | None) -> str:
        """The client gets a state of ours, good for one more round of the same claim."""
        now, ours = anyio.current_time(), _ROUND_PREFIX + secrets.token_hex(16)
        held = self._awaiting_input.items()
        self._awaiting_input = {key: each for key, each in held if each[0].deadline > now}
        self._awaiting_input[ours] = run, {} if state is None else {"requestState": state}
        return ours


async def _lost(go: Go, why: str) -> Json:
    await _report(go, why, Ending.UNKNOWN)
    return said(go.notice, why, "It is not known whether this call happened.")


async def _report(go: Go, result: object, ending: Ending) -> None:
    with anyio.CancelScope(shield=True):
        await go.areport(result, ending, wait=_REPORT_WAIT_SECONDS)
