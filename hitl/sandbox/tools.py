"""Ready-made tools that run the model's own code."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from hitl.app import App, Preview
from hitl.app.tool import Tool
from hitl.errors import DefinitionError, InvalidInput, NotExecuted, SandboxError, TooLarge
from hitl.sandbox import parcel, wording
from hitl.sandbox.bounds import START_SECONDS, Bounds
from hitl.sandbox.box import Sandbox, bounds_of
from hitl.sandbox.parcel import Files
from hitl.sandbox.runtimes import system
from hitl.text import digest_of

Result = dict[str, Any]
CodeTool = Tool[[str], Result]

_EXAMPLES = {"Python": "print(6 * 7)", "POSIX shell": "echo $((6 * 7))"}


def run_python(
    app: App,
    box: Sandbox,
    *,
    risk_tier: str,
    name: str = "run_python",
    files: Files | None = None,
    python: str = "python3",
) -> CodeTool:
    """Adds a tool to `app` that runs Python in `box`, beside `files`, and returns the tool."""
    return _add(app, box, risk_tier, name, files or {}, "Python", [python, "main.py"])


def run_shell(
    app: App, box: Sandbox, *, risk_tier: str, name: str = "run_shell", files: Files | None = None
) -> CodeTool:
    """Adds a tool to `app` that runs `sh` in `box`, beside `files`, and returns the tool."""
    return _add(app, box, risk_tier, name, files or {}, "POSIX shell", ["/bin/sh", "main.sh"])


def _add(
    app: App, box: Sandbox, tier: str, name: str, files: Files, language: str, command: list[str]
) -> CodeTool:
    if not (isinstance(app, App) and isinstance(box, Sandbox)):
        raise DefinitionError(f"Tool `{name}`: give it your App, then a Sandbox.")
    bounds, (interpreter, script) = bounds_of(box), command
    try:
        _check(bounds, files, interpreter, script)
    except (InvalidInput, TooLarge) as error:
        raise DefinitionError(f"Tool `{name}`: {error}") from None
    beside = f" It is given {', '.join(files)}." if files else ""
    limits, runtime = wording.limits_of(bounds), wording.runtime_of(bounds)

    def run(code: Annotated[str, Field(examples=[_EXAMPLES[language]])]) -> Result:
        try:
            done = box.run(command, files={**files, script: code})
        except (SandboxError, InvalidInput, TooLarge) as error:
            raise NotExecuted(str(error)) from None
        return wording.for_the_model(bounds, done)

    def preview(code: str) -> Preview:
        # In `before`, so that a deploy which loosens the limits asks the reviewers again.
        same = {"sandbox": runtime, "digest of limits": digest_of(limits)[-12:]}
        return Preview(f"Runs this {language} code in a sandbox: {limits}.{beside}", same, same)

    run.__name__ = name
    run.__doc__ = f"""Run a {language} program in a sandbox, and get its exit code and output.

    Each run starts afresh: nothing is kept from earlier ones, so print what you need.
    Only the current folder is writable. Limits: {limits}.{beside}

    Args:
        code: The whole program.
    """
    register: Callable[[Callable[[str], Result]], CodeTool] = app.tool(
        risk_tier=tier,
        # With no way out it has no effect, so a run that was lost can be repeated.
        idempotent=not bounds.allow_hosts,
        timeout=bounds.timeout + 2 * START_SECONDS,
    )
    tool = register(run)
    tool.preview(preview)
    return tool


def _check(bounds: Bounds, files: Files, interpreter: str, script: str) -> None:
    """What would fail every run is said now, before anybody is asked to approve one."""
    if script in files:
        raise InvalidInput(f"{script} is the model's program. Rename your file.")
    parcel.packed({**files, script: ""}, bounds.disk_mb)
    if not (bounds.has_engine or system.shows(interpreter, bounds.read_only)):
        raise InvalidInput(f"The sandbox cannot see {interpreter}. Put its folder in `read_only`.")
