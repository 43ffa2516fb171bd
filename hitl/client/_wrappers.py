"""The functions that stand in for a gated one. They differ only in what they await."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

from hitl.app.preview import Preview
from hitl.client._function import LocalArguments
from hitl.client._gate import Go, Step
from hitl.client._running import Options, Ran, Tool, cleared, running, told
from hitl.client._stops import Blocked, Stop
from hitl.client.errors import InvalidParams
from hitl.errors import NotExecuted


def wrap(function: Callable[..., Any], options: Options, for_model: bool) -> Any:
    """A true function, since frameworks tell async tools from others by inspecting them."""
    make = _awaiting if inspect.iscoroutinefunction(function) else _blocking
    call, run, resume = make(Tool(function, options), for_model)

    def using(**changes: Any) -> Any:
        return wrap(function, {**options, **changes}, for_model)  # type: ignore[typeddict-item]

    functools.update_wrapper(call, function)
    vars(call).update(run=run, resume=resume, using=using)
    return call


def _blocking(tool: Tool, for_model: bool) -> tuple[Callable[..., Any], ...]:
    def enter(args: Any, kwargs: Any) -> tuple[Step, LocalArguments]:
        try:
            asked = tool.function.asked(args, kwargs)
        except InvalidParams as error:
            return Blocked(error), LocalArguments(None, {})

        async def look() -> Preview | None:
            return tool.checked(tool.preview(asked))

        use = tool.use(asked, tool.checked(tool.preview(asked)))
        return tool.gate.enter(use, wait=tool.wait, look=look), asked.local

    def execute(go: Go, local: LocalArguments) -> Ran[Any]:
        try:
            with running(go) as once:
                value = _finished(tool.call(go, local, once))
        except BaseException as error:
            go.report_error(error)
            raise
        go.report(value)
        return Ran(value, go.call_id, go.state, go.notice)

    def call(*args: Any, **kwargs: Any) -> Any:
        step, local = enter(args, kwargs)
        if not for_model:
            return execute(cleared(step), local).value
        if not isinstance(step, Go):
            return _tell_model(tool, step)
        try:
            return told(step, execute(step, local).value)
        except NotExecuted as error:
            return told(step, f"This call did not happen. {error}")

    def run(*args: Any, **kwargs: Any) -> Ran[Any]:
        step, local = enter(args, kwargs)
        return execute(cleared(step), local)

    def resume(call_id: str, *, on: object = None, **ignored: Any) -> Ran[Any]:
        local = tool.function.local(on, ignored)
        step = tool.gate.resume(call_id, tool.resumed(local), wait=tool.wait)
        return execute(cleared(step), local)

    return call, run, resume


def _awaiting(tool: Tool, for_model: bool) -> tuple[Callable[..., Any], ...]:
    async def enter(args: Any, kwargs: Any) -> tuple[Step, LocalArguments]:
        try:
            asked = tool.function.asked(args, kwargs)
        except InvalidParams as error:
            return Blocked(error), LocalArguments(None, {})

        async def look() -> Preview | None:
            preview = tool.preview(asked)
            return tool.checked(await preview if inspect.isawaitable(preview) else preview)

        use = tool.use(asked, await look())
        return await tool.gate.aenter(use, wait=tool.wait, look=look), asked.local

    async def execute(go: Go, local: LocalArguments) -> Ran[Any]:
        try:
            with running(go) as once:
                value = await tool.call(go, local, once)
        except BaseException as error:
            await go.areport_error(error)
            raise
        await go.areport(value)
        return Ran(value, go.call_id, go.state, go.notice)

    async def call(*args: Any, **kwargs: Any) -> Any:
        step, local = await enter(args, kwargs)
        if not for_model:
            return (await execute(cleared(step), local)).value
        if not isinstance(step, Go):
            return _tell_model(tool, step)
        try:
            return told(step, (await execute(step, local)).value)
        except NotExecuted as error:
            return told(step, f"This call did not happen. {error}")

    async def run(*args: Any, **kwargs: Any) -> Ran[Any]:
        step, local = await enter(args, kwargs)
        return await execute(cleared(step), local)

    async def resume(call_id: str, *, on: object = None, **ignored: Any) -> Ran[Any]:
        local = tool.function.local(on, ignored)
        step = await tool.gate.aresume(call_id, tool.resumed(local), wait=tool.wait)
        return await execute(cleared(step), local)

    return call, run, resume


def _finished(value: Any) -> Any:
    """A coroutine has yet to do its work, and would do it after the report."""
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("It returned a coroutine. Put @gated directly on the `async def`.")
    return value


def _tell_model(tool: Tool, stop: Stop) -> str:
    """A fault in the set-up is logged too, or only the model would hear of it."""
    if isinstance(stop, Blocked) and not isinstance(stop.error, InvalidParams):
        logging.getLogger("hitl.client").warning("`%s` was not run. %s", tool.name, stop.error)
    return stop.message
