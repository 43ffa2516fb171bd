"""The `run_python` and `run_shell` tools, and the text that describes a sandbox and its result."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import Field

from hitl.app import App, Preview
from hitl.app.tool import Tool
from hitl.errors import DefinitionError, InvalidInput, NotExecuted, SandboxError, TooLarge
from hitl.sandbox.config import START_SECONDS, SandboxConfig
from hitl.sandbox.entrypoint import Files, pack_files
from hitl.sandbox.result import SandboxResult
from hitl.sandbox.runner import Sandbox, config_of
from hitl.sandbox.runtimes import is_mounted
from hitl.text import digest_of

# At this size both streams fit in a tool's result, unless JSON has to escape much of them.
_STREAM_CHARS = 30_000
_EXAMPLES = {"Python": "print(6 * 7)", "POSIX shell": "echo $((6 * 7))"}

_Result = dict[str, Any]
CodeTool = Tool[[str], _Result]


def run_python(
    app: App,
    box: Sandbox,
    *,
    risk_tier: str,
    name: str = "run_python",
    files: Files | None = None,
    python: str = "python3",
) -> CodeTool:
    """Adds a tool to `app` that runs Python in `box` with `files` present, and returns the tool."""
    return _add_tool(app, box, risk_tier, name, files or {}, "Python", [python, "main.py"])


def run_shell(
    app: App, box: Sandbox, *, risk_tier: str, name: str = "run_shell", files: Files | None = None
) -> CodeTool:
    """Adds a tool to `app` that runs `sh` in `box` with `files` present, and returns the tool."""
    return _add_tool(app, box, risk_tier, name, files or {}, "POSIX shell", ["/bin/sh", "main.sh"])


def describe_limits(config: SandboxConfig) -> str:
    """Returns the sandbox's limits as a phrase that reviewers and the model are shown."""
    hosts = ", ".join(config.allow_hosts)
    parts = [
        f"{config.cpus:g} CPU",
        f"{config.memory_mb:,} MB of memory",
        f"{config.disk_mb:,} MB of disk",
        f"{config.processes:,} processes",
        f"{config.timeout:g} s",
    ]
    reach = f"network only to {hosts}" if hosts else "no network"
    reads = f"; may read {', '.join(map(str, config.read_only))}" * bool(config.read_only)
    return f"{', '.join(parts)}; {reach}{reads}"


def describe_runtime(config: SandboxConfig) -> str:
    details = ", ".join(filter(None, [config.image, config.oci_runtime]))
    return f"{config.runtime} ({details})" if details else config.runtime


def _add_tool(
    app: App, box: Sandbox, tier: str, name: str, files: Files, language: str, command: list[str]
) -> CodeTool:
    if not (isinstance(app, App) and isinstance(box, Sandbox)):
        raise DefinitionError(f"Tool `{name}`: give it your App, then a Sandbox.")
    config, (interpreter, script) = config_of(box), command
    try:
        _check_definition(config, files, interpreter, script)
    except (InvalidInput, TooLarge) as error:
        raise DefinitionError(f"Tool `{name}`: {error}") from None
    files_note = f" It is given {', '.join(files)}." if files else ""
    limits, runtime = describe_limits(config), describe_runtime(config)

    def run(code: Annotated[str, Field(examples=[_EXAMPLES[language]])]) -> _Result:
        try:
            result = box.run(command, files={**files, script: code})
        except (SandboxError, InvalidInput, TooLarge) as error:
            raise NotExecuted(str(error)) from None
        return _tool_result(config, result)

    def preview(code: str) -> Preview:
        # The limits are part of `before`, so a deploy that changes them needs a new approval.
        state = {"sandbox": runtime, "digest of limits": digest_of(limits)[-12:]}
        return Preview(
            f"Runs this {language} code in a sandbox: {limits}.{files_note}", state, state
        )

    run.__name__ = name
    run.__doc__ = f"""Run a {language} program in a sandbox, and get its exit code and output.

    Each run starts afresh: nothing is kept from earlier ones, so print what you need.
    Only the current folder is writable. Limits: {limits}.{files_note}

    Args:
        code: The whole program.
    """
    register: Callable[[Callable[[str], _Result]], CodeTool] = app.tool(
        risk_tier=tier,
        # Without a network the program has no side effects, so a lost run is safe to repeat.
        idempotent=not config.allow_hosts,
        timeout=config.timeout + 2 * START_SECONDS,
    )
    tool = register(run)
    tool.preview(preview)
    return tool


def _check_definition(config: SandboxConfig, files: Files, interpreter: str, script: str) -> None:
    """Refuses a definition with which every run would fail, before anyone has to review a call."""
    if script in files:
        raise InvalidInput(f"{script} is the model's program. Rename your file.")
    pack_files({**files, script: ""}, config.disk_mb)
    if not (config.is_container or is_mounted(interpreter, config.read_only)):
        raise InvalidInput(f"The sandbox cannot see {interpreter}. Put its folder in `read_only`.")


def _tool_result(config: SandboxConfig, result: SandboxResult) -> _Result:
    notes = " ".join(_notes(config, result))
    return {
        "exit_code": result.exit_code,
        **({"notes": notes} if notes else {}),
        "stderr": result.stderr[-_STREAM_CHARS:],
        "stdout": result.stdout[:_STREAM_CHARS],
    }


def _notes(config: SandboxConfig, result: SandboxResult) -> Iterator[str]:
    """Yields sentences that tell the model which limits its program reached."""
    reached = {
        "time": f"It was killed at the limit of {config.timeout:g} s.",
        "memory": f"It reached the limit of {config.memory_mb:,} MB of memory.",
        "processes": f"It reached the limit of {config.processes:,} processes and threads.",
        "disk": f"It filled its {config.disk_mb:,} MB of disk.",
    }
    yield from (reached[limit] for limit in result.exceeded)
    if result.refused:
        yield f"It was not allowed to reach {', '.join(result.refused)}."
    if max(len(result.stdout), len(result.stderr)) > _STREAM_CHARS:
        yield f"Its output was cut to {_STREAM_CHARS:,} characters a stream. Print less."
