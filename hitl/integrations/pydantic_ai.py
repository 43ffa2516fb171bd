"""The gate for PydanticAI. A call that needs approval ends the run as a deferred request."""

from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn

from pydantic import ValidationError

try:
    from pydantic_ai import (
        DeferredToolRequests,
        DeferredToolResults,
        RunContext,
        ToolDefinition,
        ToolDenied,
    )
except ModuleNotFoundError as error:
    raise ImportError(
        "PydanticAI is missing. Install it: pip install 'hitl-engine[pydantic-ai]'"
    ) from error

from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.exceptions import (
    ApprovalRequired,
    ModelRetry,
    ToolFailed,
    ToolFailedError,
    ToolRetriesExceeded,
    ToolRetryError,
)
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from hitl.client import AsyncClient, Client, _gate
from hitl.client._gate import Blocked, Go, Refused, ToolUse
from hitl.errors import NotExecuted
from hitl.integrations._pausing import KEY, Stop, awaited, fault
from hitl.integrations._terms import Terms
from hitl.schemas.requests import problems_of
from hitl.text import to_json

__all__ = ["Gate", "ask_again"]

_cleared: ContextVar[tuple[str, Go] | None] = ContextVar("hitl_cleared", default=None)


class Gate(AbstractCapability[Any]):
    """A capability under which an agent's tools run only once cleared.

    `risk_tiers` and `sensitive` are by tool name. Tools in `ungated` run without asking.
    The workflow is the conversation, unless `workflow_id` names another. A run with no result
    after `timeout` seconds has an unknown outcome.
    """

    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        *,
        risk_tiers: Mapping[str, str] | None = None,
        sensitive: Mapping[str, Collection[str]] | None = None,
        ungated: Collection[str] = (),
        workflow_id: str | Callable[[RunContext[Any]], str] | None = None,
        requested_by: str | Callable[[RunContext[Any]], str | None] | None = None,
        timeout: float = 900,
    ) -> None:
        super().__init__()
        self._gate = _gate.Gate(client)
        self._terms = Terms(risk_tiers, sensitive, ungated, workflow_id, requested_by, timeout)

    def get_ordering(self) -> CapabilityOrdering:
        # A capability that wraps the call to retry it must come back through the gate.
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _AsCleared(toolset)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        if call.tool_name in self._terms.ungated:
            return await handler(args)
        use = self._use(ctx, call, tool_def)
        step = await self._gate.aenter(use)
        if not isinstance(step, Go):
            return _stopped(use, step)
        token = _cleared.set((call.tool_name, step))
        try:
            result = await handler(await _validated(ctx, call, step) if step.edited else args)
        except BaseException as error:
            await step.areport_error(_cause(error))
            _add_notice(error, step.notice)
            raise
        finally:
            _cleared.reset(token)
        await step.areport(result.return_value if isinstance(result, ToolReturn) else result)
        return _with_notice(result, step.notice)

    def _use(self, ctx: RunContext[Any], call: ToolCallPart, tool_def: ToolDefinition) -> ToolUse:
        if ctx.tool_manager and ctx.tool_manager.tools:
            self._terms.check_names(ctx.tool_manager.tools)
        # Some models number their calls afresh each turn, so the response is named too.
        response = next(each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
        return self._terms.use(
            ctx,
            conversation=response.conversation_id or str(ctx.conversation_id),
            identity=[response.timestamp.timestamp(), response.run_id, call.tool_call_id],
            tool=call.tool_name,
            params=call.args_as_dict(),
            schema=tool_def.parameters_json_schema,
            reasoning=response.text,
        )


class _AsCleared(WrapperToolset[Any]):
    """Comes after every capability's hooks, any of which can change a call's arguments."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (cleared := _cleared.get()) and cleared[0] == name:
            tool_args = _unchanged(tool_args, cleared[1], ctx, tool)
        token = _cleared.set(None)  # The tool may run an agent of its own.
        try:
            return await super().call_tool(name, tool_args, ctx, tool)
        finally:
            _cleared.reset(token)


def ask_again(requests: DeferredToolRequests) -> DeferredToolResults:
    """The `deferred_tool_results` that send the gate's own pauses back to it, and no others."""
    if not isinstance(requests, DeferredToolRequests):
        raise TypeError("ask_again takes the paused run's `output`, a DeferredToolRequests.")
    ids = [call.tool_call_id for call in requests.approvals]
    return DeferredToolResults(
        approvals={each: True for each in ids if KEY in requests.metadata.get(each, {})}
    )


def _stopped(use: ToolUse, stop: Stop) -> str | ToolDenied:
    if error := fault(use, stop):
        raise error
    if call := awaited(use, stop):
        raise ApprovalRequired({KEY: call})
    if isinstance(stop, Refused):
        return ToolDenied(stop.message)
    if isinstance(stop, Blocked):
        raise ModelRetry(stop.message)
    if stop.is_error:
        raise ToolFailed(stop.message)
    return stop.message


async def _validated(ctx: RunContext[Any], call: ToolCallPart, go: Go) -> dict[str, Any]:
    """A reviewer's params, checked and typed as the model's were."""
    assert ctx.tool_manager
    why: object
    try:
        checked = await ctx.tool_manager.validate_tool_call(
            replace(call, args=to_json(go.params)), approved=True, wrap_validation_errors=False
        )
    except (ValidationError, ModelRetry, ToolFailed) as error:
        why = problems_of(error, whole="params") if isinstance(error, ValidationError) else error
    else:
        if checked.validated_args is not None and not checked.deferral:
            return checked.validated_args
        why = "Its validator deferred the call."
    _refuse(f"The tool refused its params: {why}")


def _unchanged(
    args: dict[str, Any], go: Go, ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> dict[str, Any]:
    """The cleared params, typed. Dropping a hook's change could undo a safeguard, so it refuses."""

    def typed() -> dict[str, Any]:
        try:
            validate = tool.args_validator.validate_json
            return dict(validate(to_json(go.params), context=ctx.validation_context))
        except ValidationError as error:
            _refuse(f"The tool refused its params: {problems_of(error, whole='params')}")

    cleared = typed()
    if cleared != args:
        again = typed()  # A default such as a new UUID differs by itself.
        for name in sorted(cleared.keys() | args.keys()):
            if again.get(name, ...) == cleared.get(name, ...) != args.get(name, ...):
                _refuse(f"This call was not run. A hook changed `{name}` from what was cleared.")
    return cleared


def _refuse(why: str) -> NoReturn:
    raise ToolFailed(why) from NotExecuted(why)


def _cause(error: BaseException) -> BaseException:
    """`ModelRetry` alone does not say that nothing happened: a timeout raises it too."""
    if isinstance(error, ToolRetryError | ToolFailedError | ToolRetriesExceeded):
        error = error.__cause__ or error
    if isinstance(error, ModelRetry | ToolFailed) and isinstance(error.__cause__, NotExecuted):
        return error.__cause__
    return error


def _add_notice(error: BaseException, notice: str | None) -> None:
    """To an error that is on its way to the model."""
    if not notice:
        return
    if isinstance(error, ModelRetry | ToolFailed):
        error.message = f"{notice}\n{error.message}"
    elif isinstance(error, ToolRetryError | ToolFailedError):
        part = error.tool_retry if isinstance(error, ToolRetryError) else error.tool_failed
        part.content = f"{notice}\n{part.content}"


def _with_notice(result: Any, notice: str | None) -> Any:
    if not notice:
        return result
    if isinstance(result, ToolReturn):
        return replace(result, return_value=_with_notice(result.return_value, notice))
    if isinstance(result, str):
        return f"{notice}\n{result}"
    # Files reach the model from a list, but not from a list within one.
    return [notice, *result] if isinstance(result, list) and result else [notice, result]
