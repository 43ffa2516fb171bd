"""Asks the gate before a tool runs, and reports to it afterwards."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import anyio
from claude_agent_sdk import PreToolUseHookInput

from hitl.client._gate import Go, Step
from hitl.client._stops import Blocked, Pending
from hitl.client._visit import ToolUse
from hitl.errors import HitlError
from hitl.integrations._patient_gate import PatientGate
from hitl.integrations._terms import Terms, tool_use_id
from hitl.integrations.claude_agent_sdk._tools import Tools
from hitl.integrations.claude_agent_sdk._transcript import background_of, put_off_in
from hitl.schemas.enums import Ending
from hitl.text import same_json

_log = logging.getLogger("hitl.client")

# From here up, a shell's status means a timeout or a signal, or that it could not say.
_FIRST_ABNORMAL_EXIT = 124
_WITHDRAW_SECONDS = 2


class Hooks:
    """Each takes what the SDK gives a hook: the event, the tool use's id, and a context."""

    def __init__(
        self,
        gate: PatientGate,
        terms: Terms[PreToolUseHookInput],
        tools: Tools,
        wait: float,
        defer: bool,
    ) -> None:
        self._gate, self._terms, self._tools = gate, terms, tools
        self._wait, self._defer = wait, defer
        self._claimed: dict[tuple[str, str], Go] = {}
        self._deferred: dict[tuple[str, str], ToolUse] = {}

    async def before(self, event: Any, *_: object) -> Any:
        """It never says "allow", which would pass over the user's own permission rules."""
        if event["tool_name"] in self._terms.ungated:
            return {}
        key = event["session_id"], event["tool_use_id"]
        self._deferred.pop(key, None)
        try:
            use = await self._use(event)
        except HitlError as error:
            step: Step = Blocked(error)
        else:
            await self.withdraw_leftovers(event)
            step = await self._enter(use)
        if isinstance(step, Go):
            self._claimed[key] = step
            return (
                _say(updatedInput=step.params, additionalContext=step.notice) if step.edited else {}
            )
        # A subagent has no session of its own to resume.
        if isinstance(step, Pending) and self._defer and "agent_id" not in event:
            self._deferred[key] = use
            return _say(permissionDecision="defer")
        if isinstance(step, Blocked):
            _log.warning("%s: %s", event["tool_name"], step.message)
        return _say(permissionDecision="deny", permissionDecisionReason=step.message)

    async def on_prompt(self, event: Any, *_: object) -> Any:
        """Claude Code drops a deferred call when its session goes on with a new prompt."""
        for key in [key for key in self._deferred if key[0] == event["session_id"]]:
            await self._gate.withdraw(self._deferred.pop(key))
        return await self.withdraw_leftovers(event)

    async def withdraw_leftovers(self, event: Any, *_: object) -> Any:
        """A resumed session may have calls that waited under another `Gate`."""
        ids = (tool_use_id(event["session_id"], each) for each in put_off_in(event))
        await self._gate.withdraw_forgotten(ids)
        return {}

    async def after(self, event: Any, *_: object) -> Any:
        await self._report(event, event["tool_response"], Ending.SUCCEEDED)
        return {}

    async def after_failure(self, event: Any, *_: object) -> Any:
        ending = Ending.SUCCEEDED if _ran_to_its_end(event) else Ending.UNKNOWN
        await self._report(event, event["error"], ending)
        return {}

    async def after_turn(self, event: Any, *_: object) -> Any:
        """A call that neither hook heard of was stopped by a permission rule or another hook."""
        for call in event["tool_calls"]:
            if go := self._claimed.pop((event["session_id"], call["tool_use_id"]), None):
                why = f"Claude Code did not run it: {call.get('tool_response')}"
                await go.areport(why, Ending.FAILED)
        return {}

    async def _use(self, event: PreToolUseHookInput) -> ToolUse:
        await self._tools.check_names(event["tool_name"])
        return self._terms.use(
            event,
            conversation=event["session_id"],
            identity=event["tool_use_id"],
            tool=event["tool_name"],
            params=event["tool_input"],
            schema=await self._tools.schemas.of(event["tool_name"]),
            background=await background_of(event),
            detect_target=lambda: self._tools.target(event["tool_name"], event["cwd"]),
        )

    async def _enter(self, use: ToolUse) -> Step:
        try:
            return await self._gate.enter(use, self._wait)
        except anyio.get_cancelled_exc_class():
            # After an interrupt, nothing comes back for the call. With `defer`, a resume may.
            if not self._defer:
                with anyio.move_on_after(_WITHDRAW_SECONDS, shield=True):
                    await self._gate.withdraw(use)
            raise

    async def _report(self, event: Any, result: Any, ending: Ending) -> None:
        if go := self._claimed.pop((event["session_id"], event["tool_use_id"]), None):
            if changed := _differences(go.params, event["tool_input"], event["cwd"]):
                result = f"Another hook or callback changed {changed} after the call was cleared."
                ending = Ending.UNKNOWN
            await go.areport(result, ending)


def _say(**output: Any) -> Any:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}}


def _ran_to_its_end(failure: Any) -> bool:
    """A command that exits with a status has happened, and nobody need be asked whether it did."""
    status = re.match(r"Exit code (\d+)", failure["error"])
    finished = failure["tool_name"] == "Bash" and not failure.get("is_interrupt")
    return bool(finished and status and int(status[1]) < _FIRST_ABNORMAL_EXIT)


def _differences(cleared: dict[str, Any], ran: dict[str, Any], cwd: str) -> str:
    def same(name: str) -> bool:
        before, after = cleared.get(name), ran.get(name)
        # Claude Code makes an edited path absolute.
        if name.endswith("path") and isinstance(before, str) and after != before:
            before = os.path.normpath(Path(cwd, os.path.expanduser(before)))  # noqa: PTH111
        return same_json(before, after)

    return ", ".join(f"`{name}`" for name in sorted(cleared.keys() | ran.keys()) if not same(name))
