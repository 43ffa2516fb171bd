"""One call's way from the request to the claim."""

import json
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from hitl.app.preview import Preview
from hitl.client import errors
from hitl.client._binding import Binding, OwnRun
from hitl.client._routes import Routes
from hitl.client._stops import AlreadyRan, Pending, Refused
from hitl.client._waiting import Deadline, wait_while
from hitl.client._wire import encode
from hitl.masks import mask_params
from hitl.schemas.enums import NOT_STARTED, CallStatus, RiskTier
from hitl.schemas.resources import Call, Claim, Ruling, Suspension
from hitl.text import digest_of, same_json

Won = TypeVar("Won")
Look = Callable[[], Awaitable[Preview | None]]
ReadTarget = Callable[[], Binding | None]

_log = logging.getLogger("hitl.client")

_HOLD_PAUSE = 1
_tiers_checked: set[tuple[str, str]] = set()
_MOST_REMEMBERED = 1000
_last_asked: OrderedDict[str, tuple[str, dict[str, str]]] = OrderedDict()
"""For each request with no id: its call, and a digest of each part of its context."""
_warned_of_context: set[str] = set()


class TargetChanged(errors.WrongTarget):
    """The call's target changed while it waited, so its approval was not used. If the change does
    not affect what the call acts on, give a `target=` that stays the same."""

    def __init__(self, message: str | None = None) -> None:
        super().__init__(message or " ".join(str(self.__doc__).split()))


@dataclass(frozen=True, kw_only=True)
class ToolUse:
    """The arguments of `Client.request`, and the claim's `timeout`."""

    workflow_id: str
    per_caller: bool = False
    tool: str
    params: Mapping[str, Any] = field(repr=False)
    schema: Mapping[str, Any] | None = None
    target: Binding | None = None
    read_target: ReadTarget | None = None
    """Reads the target again, just before a claim that follows a wait."""
    tool_use_id: str | None = None
    risk_tier: str | None = None
    sensitive: Sequence[str] = ()
    sensitive_result: Sequence[str] | bool = False
    requested_by: str | None = None
    agent: str | None = None
    metadata: Mapping[str, Any] | None = field(default=None, repr=False)
    request: str | None = field(default=None, repr=False)
    latest_message: str | None = field(default=None, repr=False)
    reasoning: str | None = None
    preview: Preview | None = None
    state: Any = field(default=None, repr=False)
    timeout: float | None = None
    """Seconds that the run may take. With no report by then, its outcome is unknown."""


class Visit(Generic[Won]):
    """`go` is given the call's id, its claim, and after an edit the params to show."""

    def __init__(
        self,
        api: Routes,
        wait: float,
        timeout: float | None,
        target: Binding | None,
        read_target: ReadTarget | None,
        go: Callable[[Binding, str, Claim, dict[str, Any] | None], Won],
    ) -> None:
        self._api, self._timeout, self._go = api, timeout, go
        self._target, self._read_target = target or Binding(None), read_target
        self._deadline = Deadline(wait)
        self._inbox = f"{api._wire.target.url}/approvals"
        self._previewed: tuple[ToolUse, Look] | None = None
        self._has_waited = False

    async def enter(
        self, use: ToolUse, look: Look | None = None
    ) -> Won | Pending | Refused | AlreadyRan:
        try:
            return await self._enter(use, look)
        except TargetChanged:
            # Only once, or a value that is always changing would ask reviewers without end.
            use = replace(use, preview=await look()) if look else use
            self._target, self._has_waited = self._current_target(), False
            return await self._enter(use, look)

    def _current_target(self) -> Binding:
        return (self._read_target() or Binding(None)) if self._read_target else self._target

    async def _enter(self, use: ToolUse, look: Look | None) -> Won | Pending | Refused | AlreadyRan:
        self._previewed = (use, look) if look and use.preview else None
        answer = await self._request(use)
        if isinstance(answer, Suspension):
            request = digest_of([use.workflow_id, use.tool, json.loads(encode(use.params))])
            self._target.warn_if_asked_again(request, answer.call_id, use.tool)
            await self._warn_if_context_changed(use, request, answer.call_id)
            await self._warn_if_tier_is_ignored(use, answer.call_id)
            if not self._deadline.left:
                return Pending(answer.call_id, answer.approval_id, answer.approval_url)
            self._inbox = answer.approval_url.rpartition("/")[0]
        elif answer.status == "ALLOWED":
            try:
                claim = await self._take(answer.call_id)
            except (errors.NotReady, errors.Held, errors.Skipped, errors.AlreadyClaimed):
                pass
            else:
                edited = not same_json(claim.params, json.loads(encode(use.params)))
                shown = mask_params(claim.params, use.sensitive)
                return self._go(self._target, answer.call_id, claim, shown if edited else None)
        return await self._follow(await self._api.call(answer.call_id))

    async def resume(self, call_id: str, tool: str) -> Won | Pending | Refused | AlreadyRan:
        call = await self._api.call(call_id)
        if call.tool != tool:
            raise errors.Invalid(f"{call_id} is a call of {call.tool!r}, not of {tool!r}.")
        return await self._follow(call)

    async def _request(self, use: ToolUse) -> Suspension | Ruling:
        target = {"target": self._target.line, "target_digest": self._target.digest}
        asked: dict[str, Any] = vars(use) | target
        del asked["timeout"], asked["read_target"]
        return await self._api.request(**asked)

    async def _warn_if_context_changed(self, use: ToolUse, request: str, call_id: str) -> None:
        """Once for each tool: a trace id in `metadata` would silently strand every approval."""
        if use.tool_use_id or use.tool in _warned_of_context:
            return
        parts = {"agent": use.agent, "metadata": use.metadata}
        parts["request"] = use.request if use.per_caller else None
        now = {name: digest_of(json.loads(encode({name: each}))) for name, each in parts.items()}
        earlier_id, earlier = _last_asked.pop(request, (call_id, now))
        _last_asked[request] = call_id, now
        if len(_last_asked) > _MOST_REMEMBERED:
            _last_asked.popitem(last=False)
        changed = [f"`{name}`" for name in now if now[name] != earlier[name]]
        if earlier_id == call_id or not changed:
            return
        with suppress(errors.HitlError):  # The call waits all the same.
            if (await self._api.call(earlier_id)).status in NOT_STARTED:
                _warned_of_context.add(use.tool)
                _log.warning(
                    "%r asks for approval again, because its %s changed since it asked for %s. "
                    "If it is the same call, keep that the same, or give `tool_use_id`.",
                    *(use.tool, " and ".join(changed), earlier_id),
                )

    async def _warn_if_tier_is_ignored(self, use: ToolUse, call_id: str) -> None:
        """Once for each tool: whoever wrote a low tier expects that nobody is asked."""
        given = (use.risk_tier or "").upper()
        if given not in (RiskTier.LOW, RiskTier.MEDIUM) or (use.tool, given) in _tiers_checked:
            return
        try:
            tier = (await self._api.call(call_id)).risk_tier
        except errors.HitlError:
            return  # The call waits all the same, and the next one checks again.
        _tiers_checked.add((use.tool, given))
        if tier.rank > RiskTier(given).rank:
            _log.warning(
                "%r was given the risk tier %s, but the policy makes it %s. A caller can only "
                "raise a tier, and a tool that the policy does not list is high. To lower it, "
                'put `%s = "%s"` under [tools] in the policy.',
                *(use.tool, given.lower(), tier.lower(), json.dumps(use.tool), given.lower()),
            )

    async def _take(self, call_id: str) -> Claim:
        return await self._api.claim(
            call_id,
            timeout=self._timeout,
            target=self._target.line,
            target_digest=self._target.digest,
        )

    async def _follow(self, call: Call) -> Won | Pending | Refused | AlreadyRan:
        while True:
            if call.status is CallStatus.READY:
                now = self._current_target()
                if (now.line, now.digest) != (self._target.line, self._target.digest):
                    raise TargetChanged
            match call.status:
                case CallStatus.WAITING | CallStatus.STARTED if self._deadline.left:
                    call = await self._next(call)
                case CallStatus.WAITING:
                    return self._pending(call)
                case CallStatus.READY if self._previewed and self._has_waited and call.approval_id:
                    call = await self._look_again(call.call_id, *self._previewed)
                case CallStatus.READY:
                    if step := await self._claim(call):
                        return step
                    call = await self._api.call(call.call_id)
                case CallStatus.SKIPPED:
                    return Refused(call)
                case _:
                    return AlreadyRan(call)

    async def _look_again(self, call_id: str, use: ToolUse, look: Look) -> Call:
        """The server compares `before` with what was approved when the request is repeated."""
        self._has_waited = False
        # What the hook itself changes counts as the object's own work, as in a run.
        hook = OwnRun(self._target, "")
        try:
            fresh = replace(use, preview=await look())
        finally:
            hook.end()
        # Had another caller finished it meanwhile, a repeat would be a new call.
        if (call := await self._api.call(call_id)).status is not CallStatus.READY:
            return call
        checked = (await self._request(fresh)).call_id
        call = await self._api.call(call_id)
        if checked != call_id and call.status is CallStatus.READY:
            return await self._api.call(checked)
        return call

    async def _next(self, call: Call) -> Call:
        async def read(seconds: float) -> Call:
            return await self._api.call(call.call_id, wait=seconds, while_=call.status)

        self._has_waited = True
        return await wait_while(self._api._wire, read, call.status, self._deadline)

    async def _claim(self, call: Call) -> Won | Pending | None:
        """None if the call should be read again."""
        try:
            claim = await self._take(call.call_id)
        except (errors.Skipped, errors.AlreadyClaimed):
            return None
        except (errors.NotReady, errors.Held) as refusal:
            if not self._deadline.left:
                hold = str(refusal) if isinstance(refusal, errors.Held) else None
                return self._pending(await self._api.call(call.call_id), hold)
            self._has_waited = True
            await self._api._wire.pause(min(_HOLD_PAUSE, self._deadline.left))
            return None
        return self._go(self._target, call.call_id, claim, call.params if call.edited else None)

    def _pending(self, call: Call, hold: str | None = None) -> Pending:
        url = call.approval_id and f"{self._inbox}/{call.approval_id}"
        return Pending(call.call_id, call.approval_id, url, hold)
