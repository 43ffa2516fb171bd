"""A sandbox's limits and results, for reviewers and for the model.

JOINED: Ready-made tools that run the model's own code.
"""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import Field

from hitl.app import App, Preview
from hitl.app.tool import Tool
from hitl.errors import DefinitionError, InvalidInput, NotExecuted, SandboxError, TooLarge
from hitl.sandbox import entrypoint, runtimes
from hitl.sandbox.config import START_SECONDS, SandboxConfig
from hitl.sandbox.entrypoint import Files
from hitl.sandbox.result import SandboxResult
from hitl.sandbox.runner import Sandbox, config_of
from hitl.text import digest_of

# Both streams then fit in a tool's result, unless they are full of what JSON escapes.
_STREAM_CHARS = 30_000


def describe_limits(bounds: SandboxConfig) -> str:
    hosts = ", ".join(bounds.allow_hosts)
    parts = [
        f"{bounds.cpus:g} CPU",
        f"{bounds.memory_mb:,} MB of memory",
        f"{bounds.disk_mb:,} MB of disk",
        f"{bounds.processes:,} processes",
        f"{bounds.timeout:g} s",
    ]
    reach = f"network only to {hosts}" if hosts else "no network"
    reads = f"; may read {', '.join(map(str, bounds.read_only))}" * bool(bounds.read_only)
    return f"{', '.join(parts)}; {reach}{reads}"


def describe_runtime(bounds: SandboxConfig) -> str:
    details = ", ".join(filter(None, [bounds.image, bounds.oci_runtime]))
    return f"{bounds.runtime} ({details})" if details else bounds.runtime


def tool_result(bounds: SandboxConfig, done: SandboxResult) -> dict[str, Any]:
    notes = " ".join(_notes(bounds, done))
    return {
        "exit_code": done.exit_code,
        **({"notes": notes} if notes else {}),
        "stderr": done.stderr[-_STREAM_CHARS:],
        "stdout": done.stdout[:_STREAM_CHARS],
    }


def _notes(bounds: SandboxConfig, done: SandboxResult) -> Iterator[str]:
    reached = {
        "time": f"It was killed at the limit of {bounds.timeout:g} s.",
        "memory": f"It reached the limit of {bounds.memory_mb:,} MB of memory.",
        "processes": f"It reached the limit of {bounds.processes:,} processes and threads.",
        "disk": f"It filled its {bounds.disk_mb:,} MB of disk.",
    }
    yield from (reached[limit] for limit in done.exceeded)
    if done.refused:
        yield f"It was not allowed to reach {', '.join(done.refused)}."
    if max(len(done.stdout), len(done.stderr)) > _STREAM_CHARS:
        yield f"Its output was cut to {_STREAM_CHARS:,} characters a stream. Print less."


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
    bounds, (interpreter, script) = config_of(box), command
    try:
        _check(bounds, files, interpreter, script)
    except (InvalidInput, TooLarge) as error:
        raise DefinitionError(f"Tool `{name}`: {error}") from None
    beside = f" It is given {', '.join(files)}." if files else ""
    limits, runtime = describe_limits(bounds), describe_runtime(bounds)

    def run(code: Annotated[str, Field(examples=[_EXAMPLES[language]])]) -> Result:
        try:
            done = box.run(command, files={**files, script: code})
        except (SandboxError, InvalidInput, TooLarge) as error:
            raise NotExecuted(str(error)) from None
        return tool_result(bounds, done)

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


def _check(bounds: SandboxConfig, files: Files, interpreter: str, script: str) -> None:
    """What would fail every run is said now, before anybody is asked to approve one."""
    if script in files:
        raise InvalidInput(f"{script} is the model's program. Rename your file.")
    entrypoint.pack_files({**files, script: ""}, bounds.disk_mb)
    if not (bounds.has_engine or runtimes.is_mounted(interpreter, bounds.read_only)):
        raise InvalidInput(f"The sandbox cannot see {interpreter}. Put its folder in `read_only`.")
