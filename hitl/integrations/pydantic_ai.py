"""The gate for PydanticAI. A call that needs approval ends the run as a deferred request."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

from pydantic import ValidationError

try:
    from pydantic_ai import (
        DeferredToolRequests,
        DeferredToolResults,
        FunctionToolset,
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
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn, UserPromptPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import (
    AbstractToolset,
    ApprovalRequiredToolset,
    CombinedToolset,
    PrefixedToolset,
    RenamedToolset,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.toolsets.function import FunctionToolsetTool

from hitl.client import AsyncClient, Client, _binding, _gate
from hitl.client._gate import Go, Step
from hitl.client._stops import AlreadyRan, Blocked, Refused
from hitl.client._visit import ToolUse
from hitl.errors import NotExecuted
from hitl.integrations._pausing import KEY, Stop, awaited, fault
from hitl.integrations._terms import Background, Metadata, Terms, tool_use_id
from hitl.schemas.enums import Ending
from hitl.schemas.requests import validation_problems
from hitl.text import to_json

__all__ = ["Gate", "ask_again"]

_ASKED_THE_APPLICATION = "The tool asked for the application's own approval before it acted."
_APPROVED = "-approved"

_cleared: ContextVar["_Run | None"] = ContextVar("hitl_cleared", default=None)


class Gate(AbstractCapability[Any]):
    """A capability under which an agent's tools run only once cleared.

    `risk_tiers` and `sensitive` are by tool name. Tools in `ungated` run without asking.
    The workflow is the conversation, unless `workflow_id` names another. A run with no result
    after `timeout` seconds has an unknown outcome. `target` names what the tools act on, in place
    of what is detected from their objects and the run's dependencies.
    `agent` replaces the name that is detected, and `metadata` is for rules and reviewers.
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
        target: str | Callable[[RunContext[Any]], str] | None = None,
        agent: str | Callable[[RunContext[Any]], str | None] | None = None,
        metadata: Metadata | Callable[[RunContext[Any]], Metadata] = None,
        timeout: float = 900,
    ) -> None:
        super().__init__()
        self._gate = _gate.Gate(client)
        self._terms = Terms(
            risk_tiers,
            sensitive,
            ungated,
            workflow_id,
            requested_by,
            timeout,
            target,
            agent=agent,
            metadata=metadata,
        )

    def get_ordering(self) -> CapabilityOrdering:
        # A capability that wraps the call to retry it must come back through the gate.
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _AsCleared(toolset)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Withdraws an earlier run's calls that the application denied, answered or left behind."""
        last = next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
        if last and last.run_id != ctx.run_id:
            calls = [each for each in last.tool_calls if each.tool_name not in self._terms.ungated]
            ids = [tool_use_id(_conversation(ctx, last), _identity(last, each)) for each in calls]
            await self._gate.awithdraw([*ids, *(each + _APPROVED for each in ids)])
        return request_context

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
        if not ctx.tool_call_approved and _toolset_requires_approval(ctx, call.tool_name, args):
            raise ApprovalRequired
        use, step = await self._enter(ctx, use)
        if not isinstance(step, Go):
            return _stopped(use, step)
        # Resuming the gate's own pause sets the flag too, so go by the call's first request.
        run = _Run(call.tool_name, step, approved=step.state == {"approved": True})
        ctx.tool_call_approved = run.approved
        token = _cleared.set(run)
        try:
            result = await handler(await _validated(ctx, call, run) if step.edited else args)
        except ApprovalRequired:
            await step.areport(_ASKED_THE_APPLICATION, Ending.FAILED)
            raise
        except BaseException as error:
            await step.areport_error(_cause(run.error or error))
            _add_notice(error, step.notice)
            raise
        finally:
            _cleared.reset(token)
        if run.error:  # A hook or a toolset has answered in the tool's place.
            await step.areport_error(_cause(run.error))
        else:
            await step.areport(result.return_value if isinstance(result, ToolReturn) else result)
        return _with_notice(result, step.notice)

    async def _enter(self, ctx: RunContext[Any], use: ToolUse) -> tuple[ToolUse, Step]:
        """A tool that asks the application for approval has used its claim, and needs another."""
        metadata = ctx.tool_call_metadata
        paused = metadata.get(KEY) if isinstance(metadata, dict) else None
        approved = ctx.tool_call_approved and not paused
        step = await self._gate.aenter(use := replace(use, state={"approved": approved}))
        if not (isinstance(step, AlreadyRan) and _ASKED_THE_APPLICATION in str(step.call.reason)):
            return use, step
        if not ctx.tool_call_approved or paused == step.call.call_id:
            raise ApprovalRequired
        use = replace(use, tool_use_id=f"{use.tool_use_id}{_APPROVED}", state={"approved": True})
        return use, await self._gate.aenter(use)

    def _use(self, ctx: RunContext[Any], call: ToolCallPart, tool_def: ToolDefinition) -> ToolUse:
        if ctx.tool_manager and ctx.tool_manager.tools:
            self._terms.check_names([*ctx.tool_manager.tools, *_declared(ctx.tool_manager.toolset)])
        response = next(each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
        return self._terms.use(
            ctx,
            conversation=_conversation(ctx, response),
            identity=_identity(response, call),
            tool=call.tool_name,
            params=call.args_as_dict(),
            schema=tool_def.parameters_json_schema,
            background=Background(
                ctx.agent.name if ctx.agent else None,
                _prompts(ctx),
                response.text or response.thinking,
            ),
            detect_target=lambda: _target(ctx, call.tool_name),
        )


@dataclass
class _Run:
    """The one run of a cleared call."""

    tool: str
    go: Go
    approved: bool
    """Whether the application has approved the call, apart from the gate's reviewers."""
    args: dict[str, Any] = field(default_factory=dict)
    started: bool = False
    error: BaseException | None = None

    async def once(self, args: dict[str, Any], call: Callable[[], Awaitable[Any]]) -> Any:
        if self.started:
            raise self.error or ToolFailed("This call was cleared for one run, and not repeated.")
        for name, value in self.args.items():
            if args.get(name, ...) != value:
                _refuse(f"This call was not run. A toolset changed `{name}` from what was cleared.")
        self.started, self.error = True, None
        try:
            return await call()
        except Exception as error:
            self.error = error
            # If nothing happened, another try is still the first run.
            self.started = not isinstance(_cause(error), NotExecuted)
            raise


class _AsCleared(WrapperToolset[Any]):
    """Comes after every capability's hooks, any of which can change or repeat a call."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (run := _cleared.get()) and run.tool == name:
            tool_args, run.args = _unchanged(tool_args, run.go, ctx, tool)
            ctx.tool_call_approved = run.approved
            tool = _guarded(tool, run)
        token = _cleared.set(None)  # The tool may run an agent of its own.
        try:
            return await super().call_tool(name, tool_args, ctx, tool)
        finally:
            _cleared.reset(token)


@dataclass
class _RunsOnce(WrapperToolset[Any]):
    run: _Run

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
        return await self.run.once(tool_args, call)


def _guarded(tool: Any, run: _Run) -> Any:
    """Puts the guard beneath the application's own wrapper toolsets, which may retry."""
    if isinstance(tool, FunctionToolsetTool):
        call = tool.call_func
        return replace(tool, call_func=lambda args, ctx: run.once(args, partial(call, args, ctx)))
    source = tool.source_tool
    if isinstance(source, FunctionToolsetTool) or hasattr(source, "source_tool"):
        return replace(tool, source_tool=_guarded(source, run))
    toolset = tool.source_toolset.visit_and_replace(lambda leaf: _RunsOnce(leaf, run))
    return replace(tool, source_toolset=toolset)


def _conversation(ctx: RunContext[Any], response: ModelResponse) -> str:
    return response.conversation_id or str(ctx.conversation_id)


def _identity(response: ModelResponse, call: ToolCallPart) -> object:
    """Some models number their calls afresh each turn, so the response is named too."""
    return [response.timestamp.timestamp(), response.run_id, call.tool_call_id]


def _prompts(ctx: RunContext[Any]) -> list[str]:
    """The text of the user's messages. What a tool returns as a prompt is not the user's."""
    prompts = []
    for message in ctx.messages:
        follows_a_result = False
        for part in message.parts:
            follows_a_result |= part.part_kind == "tool-return"
            if not isinstance(part, UserPromptPart):
                continue
            if not follows_a_result or part.content == ctx.prompt:
                items = [part.content] if isinstance(part.content, str) else part.content
                prompts.append("\n".join(each for each in items if isinstance(each, str)))
    return prompts


def _declared(toolset: AbstractToolset[Any]) -> Iterator[str]:
    """Yields the names of function tools, including those that are hidden in this step."""
    match toolset:
        case FunctionToolset():
            yield from toolset.tools
        case CombinedToolset():
            for each in toolset.toolsets:
                yield from _declared(each)
        case PrefixedToolset():
            yield from (f"{toolset.prefix}_{name}" for name in _declared(toolset.wrapped))
        case RenamedToolset():
            renamed = {old: new for new, old in toolset.name_map.items()}
            yield from (renamed.get(name, name) for name in _declared(toolset.wrapped))
        case WrapperToolset():
            yield from _declared(toolset.wrapped)


def _sources(ctx: RunContext[Any], name: str) -> Iterator[Any]:
    """Yields the tool as each combined toolset holds it, and lastly as its own toolset does."""
    tool = ctx.tool_manager and (ctx.tool_manager.tools or {}).get(name)
    while tool:
        yield tool
        tool = getattr(tool, "source_tool", None)


def _toolset_requires_approval(ctx: RunContext[Any], name: str, args: dict[str, Any]) -> bool:
    """Asks `toolset.approval_required()` early, so that reviewers are not asked twice."""
    for tool in _sources(ctx, name):
        toolset = getattr(tool, "source_toolset", None)
        while isinstance(toolset, WrapperToolset):
            if isinstance(toolset, ApprovalRequiredToolset) and toolset.approval_required_func(
                ctx, tool.tool_def, args
            ):
                return True
            toolset = toolset.wrapped
    return False


def _target(ctx: RunContext[Any], name: str) -> _binding.Binding | None:
    """A run may be resumed by an agent with other tools, or with other dependencies."""
    *_, tool = None, *_sources(ctx, name)
    if isinstance(tool, FunctionToolsetTool):
        schema = getattr(tool.call_func, "__self__", None)
        return _binding.of_code(getattr(schema, "function", tool.call_func), deps=ctx.deps)
    return _binding.of_code(None, deps=ctx.deps, toolset=tool and tool.toolset)


def ask_again(requests: DeferredToolRequests) -> DeferredToolResults:
    """The `deferred_tool_results` that send the gate's own pauses back to it, and no others."""
    if not isinstance(requests, DeferredToolRequests):
        raise TypeError("ask_again takes the paused run's `output`, a DeferredToolRequests.")
    ids = [call.tool_call_id for call in requests.approvals]
    ours = [each for each in ids if KEY in requests.metadata.get(each, {})]
    return DeferredToolResults(
        approvals=dict.fromkeys(ours, True),
        metadata={each: {KEY: requests.metadata[each][KEY]["call_id"]} for each in ours},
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


async def _validated(ctx: RunContext[Any], call: ToolCallPart, run: _Run) -> dict[str, Any]:
    """A reviewer's params, checked and typed as the model's were."""
    assert ctx.tool_manager
    why: object
    try:
        checked = await ctx.tool_manager.validate_tool_call(
            replace(call, args=to_json(run.go.params)),
            approved=run.approved,
            wrap_validation_errors=False,
        )
    except (ValidationError, ModelRetry, ToolFailed) as error:
        why = (
            validation_problems(error, whole="params")
            if isinstance(error, ValidationError)
            else error
        )
    else:
        if checked.validated_args is not None and not checked.deferral:
            return checked.validated_args
        why = "Its validator deferred the call."
    _refuse(f"The tool refused its params: {why}")


def _unchanged(
    args: dict[str, Any], go: Go, ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the cleared params, typed, and a copy to compare with later.

    Dropping a hook's change could undo a safeguard, so it refuses one.
    """

    def typed() -> dict[str, Any]:
        try:
            validate = tool.args_validator.validate_json
            return dict(validate(to_json(go.params), context=ctx.validation_context))
        except ValidationError as error:
            _refuse(f"The tool refused its params: {validation_problems(error, whole='params')}")

    cleared, again = typed(), typed()
    # A default such as a new UUID differs by itself.
    steady = {name: value for name, value in again.items() if cleared.get(name, ...) == value}
    for name in sorted(steady.keys() | (args.keys() - cleared.keys())):
        if steady.get(name, ...) != args.get(name, ...):
            _refuse(f"This call was not run. A hook changed `{name}` from what was cleared.")
    return cleared, steady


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
