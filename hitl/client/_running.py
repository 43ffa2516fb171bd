"""One call of a gated function, but for the waiting."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypedDict, TypeVar

from hitl import limits
from hitl.app.preview import Preview
from hitl.client import _binding
from hitl.client._clients import AsyncClient, Client
from hitl.client._function import Asked, Function, LocalArguments
from hitl.client._gate import Gate, Go, Resumed, Step
from hitl.client._names import as_id, identity, take_name
from hitl.client._once import Once
from hitl.client._results import recordable
from hitl.client._stops import Blocked
from hitl.client._visit import ToolUse
from hitl.errors import ConfigError, DefinitionError, HitlError, InvalidParams, NotExecuted
from hitl.masks import mask_params
from hitl.schemas.enums import RiskTier
from hitl.text import digest_of, suggest, to_json, with_full_stop

R_co = TypeVar("R_co", covariant=True)
Text = str | Callable[..., str | None] | None

_key: ContextVar[str] = ContextVar("hitl_idempotency_key")


class Options(TypedDict, total=False):
    name: str
    ignore: Sequence[str]
    target: str | Callable[..., str] | None
    risk_tier: str
    sensitive: Sequence[str]
    sensitive_result: Sequence[str] | bool
    preview: Callable[..., Any] | None
    timeout: float
    wait: float
    workflow_id: str | Callable[..., str]
    requested_by: Text
    tool_use_id: Text
    agent: Text
    metadata: Mapping[str, Any] | Callable[..., Mapping[str, Any] | None] | None
    request: Text
    reasoning: Text
    state: Any
    client: Client | AsyncClient | None


@dataclass(frozen=True)
class Ran(Generic[R_co]):
    """A gated call that has just run."""

    value: R_co
    call_id: str
    state: Any = field(repr=False)
    """What was parked with the first request."""
    notice: str | None
    """If a reviewer edited the params: what to tell the model."""


def idempotency_key() -> str:
    """Inside a gated function: the same for every attempt of its call. Pass it to your provider."""
    if key := _key.get(None):
        return key
    raise HitlError("idempotency_key() works only inside a @gated function, while it runs.")


class Tool:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not callable(function):
            raise DefinitionError('@gated takes its options by name, like risk_tier="high".')
        self._callee, self._options = function, options
        self.name: str = options.get("name") or getattr(function, "__name__", "")
        self.wait, self.timeout = options.get("wait", 0), options.get("timeout")
        self.gate = Gate(options.get("client"))
        try:
            self.function = Function(function, options.get("ignore", ()))
            self._check_options()
            Once().guarded(function)  # Refuses a decorator now, and not after the claim.
            if not options.get("name"):
                take_name(self.name, function)
        except ConfigError as error:
            why = with_full_stop(str(error))
            raise DefinitionError(f"Gated function `{self.name or function}`: {why}") from None

    def preview(self, asked: Asked) -> Any:
        """Awaitable, if the hook is async."""
        hook = self._options.get("preview")
        return self.function.apply(hook, asked)() if hook else None

    def checked(self, preview: Any) -> Preview | None:
        if isinstance(preview, Preview):
            return preview
        if self._options.get("preview"):
            raise TypeError("A preview hook must return hitl.Preview(summary=TEXT, ...).")
        return None

    def use(self, asked: Asked, preview: Preview | None) -> ToolUse:
        options = self._options

        def now(name: str) -> Any:
            option = options.get(name)
            return _call_with(name, option, asked.local.ignored) if callable(option) else option

        requester, workflow_id = now("requested_by"), now("workflow_id")
        return ToolUse(
            workflow_id=as_id(workflow_id or self._own_workflow(asked, requester)),
            per_caller=not workflow_id,
            tool=self.name,
            params=asked.params,
            target=self._target(asked.local),
            read_target=partial(self._target, asked.local),
            schema=self.function.params.schema,
            tool_use_id=now("tool_use_id"),
            risk_tier=options.get("risk_tier"),
            sensitive=options.get("sensitive", ()),
            sensitive_result=options.get("sensitive_result", False),
            requested_by=requester,
            agent=now("agent"),
            metadata=now("metadata"),
            request=now("request"),
            reasoning=now("reasoning"),
            preview=preview,
            state=options.get("state"),
            timeout=self.timeout,
        )

    def resumed(self, local: LocalArguments) -> Resumed:
        """Refuses a mistake before the claim, which it would spend."""
        if self.function.is_method and local.receiver is None:
            raise TypeError(f"`{self.name}` is a method. Resume it with `on=` its object.")
        if self._options.get("preview"):
            raise TypeError(
                f"`resume` has no arguments to check the preview of `{self.name}` with. Call it "
                "again with the same ones, or skip the check with `.using(preview=None)`."
            )
        return Resumed(self.name, self._target(local), partial(self._target, local), self.timeout)

    def call(self, go: Go, local: LocalArguments, once: Once) -> Any:
        try:
            run = self.function.apply(once.guarded(self._callee), Asked(go.params, local))
        except InvalidParams as error:
            why = f"The approved params do not fit `{self.name}`, so it was not run. {error}."
            raise NotExecuted(why) from None
        return run()

    def _target(self, local: LocalArguments) -> _binding.Binding | None:
        receiver = local.receiver
        if (given := self._options.get("target")) is None:
            return _binding.with_ignored(_binding.of_code(self._callee, receiver), local.ignored)
        if callable(given):
            owner = getattr(self._callee, "__self__", None) if receiver is None else receiver
            bound = given if owner is None else partial(given, owner)
            given = _call_with("target", bound, local.ignored)
        return _binding.named(given)

    def _own_workflow(self, asked: Asked, requester: str | None) -> str:
        """The same in every process, so that calling again finds the call."""
        shown = mask_params(asked.params, self._options.get("sensitive", ()))
        which = identity(self._callee, asked.local.receiver)
        return f"gated-{digest_of([self.name, which, shown, requester])[:24]}"

    def _check_options(self) -> None:
        options, names = self._options, self.function.params.names
        if unknown := options.keys() - Options.__optional_keys__:
            meant = suggest(min(unknown), Options.__annotations__)
            raise DefinitionError(f"there is no option `{min(unknown)}`; {meant}")
        if (target := options.get("target")) is not None and not callable(target):
            _binding.named(target)
        if self.name in ("", "<lambda>"):
            raise DefinitionError('it has no name. Give it one, like name="refund"')
        if str(options.get("risk_tier", "low")).upper() not in RiskTier.__members__:
            raise DefinitionError('`risk_tier` must be "low", "medium", "high" or "critical"')
        sensitive = options.get("sensitive", ())
        if isinstance(sensitive, str):
            raise DefinitionError(f"`sensitive` must list params, like [{sensitive!r}]")
        if stray := [str(each) for each in sensitive if each not in names]:
            meant = suggest(stray[0], names)
            raise DefinitionError(f"`sensitive` names {stray[0]!r}, which is no param; {meant}")
        if not isinstance(options.get("sensitive_result", False), bool | list | tuple):
            raise DefinitionError(
                '`sensitive_result` must be True or a list of keys, like ["card"]'
            )
        longest = limits.TOOL_SECONDS
        if self.timeout is not None and not (
            _is_seconds(self.timeout) and 0 < self.timeout <= longest
        ):
            raise DefinitionError(f"`timeout` must be seconds, above 0 and up to {longest}")
        if not _is_seconds(self.wait):
            raise DefinitionError("`wait` must be seconds, 0 or more")
        is_async = inspect.iscoroutinefunction
        if is_async(options.get("preview")) and not is_async(self._callee):
            raise DefinitionError("only an async function can have an async `preview`")


def cleared(step: Step) -> Go:
    if isinstance(step, Go):
        return step
    raise step.error if isinstance(step, Blocked) else step


@contextmanager
def running(go: Go) -> Iterator[Once]:
    token, once = _key.set(go.idempotency_key), Once()
    try:
        with once.ending():
            yield once
    except Exception as error:
        if go.notice:
            error.add_note(go.notice)
        raise
    finally:
        _key.reset(token)


def told(go: Go, value: Any) -> Any:
    """The value, after the notice of any edit."""
    if go.notice is None:
        return value
    return f"{go.notice}\n{value if isinstance(value, str) else to_json(recordable(value))}"


def _call_with(name: str, option: Callable[..., Any], ignored: Mapping[str, Any]) -> Any:
    """Gives an option's function those of the ignored arguments that it names."""
    try:
        signature = inspect.signature(option)
    except ValueError:  # A built-in, such as a context variable's `get`.
        return option()
    given = {each: ignored[each] for each in signature.parameters if each in ignored}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise DefinitionError(
            f"The function for `{name}` is {error}. It is given only the params in `ignore`, "
            f"by name: {', '.join(ignored) or 'none'}."
        ) from None
    return option(**given)


def _is_seconds(value: Any) -> bool:
    return isinstance(value, int | float) and value >= 0
