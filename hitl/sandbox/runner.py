"""The `Sandbox` class, which sets up, runs and cleans up after an untrusted program."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePath
from weakref import WeakSet

from pydantic import ValidationError

from hitl.errors import DefinitionError, InvalidInput, SandboxError
from hitl.sandbox.cleanup import CleanupProcess
from hitl.sandbox.config import EGRESS_DIR, START_SECONDS, SandboxConfig
from hitl.sandbox.egress import EgressProxy
from hitl.sandbox.entrypoint import Entrypoint, Files, ProcessStreams, pack_files, validate_paths
from hitl.sandbox.result import SandboxResult
from hitl.sandbox.runtimes import RUNTIMES, LaunchCommand, check_mounts
from hitl.schemas.requests import validation_problems

_KILLED_EXIT_CODE = 137

all_sandboxes: WeakSet["Sandbox"] = WeakSet()
"""Every sandbox that the app has defined, so that `hitl doctor` can test each one."""


class Sandbox:
    """Runs programs that you do not trust, each in a fresh environment.

    Args:
        runtime: "bubblewrap", "runsc" (gVisor), "docker" or "podman".
        cpus: How many cores' worth of processor time the program may use.
        memory_mb: The memory limit for all of the program's processes and files together.
        timeout: The number of seconds after which the program is killed.
        allow_hosts: The hosts that the program may reach, like "pypi.org" or "10.0.0.5:8443".
        processes: How many processes and threads the program may have at once.
        disk_mb: The size of /work, the only folder that the program can write to.
        read_only: Files and folders that the program may read, at their usual paths.
        image: The container image, which Docker and Podman require.
        oci_runtime: The OCI runtime for Docker or Podman, like "runsc" or "io.containerd.kata.v2".
    """

    def __init__(
        self,
        runtime: str = "bubblewrap",
        *,
        cpus: float = 1,
        memory_mb: int = 512,
        timeout: float = 20,
        allow_hosts: Iterable[str] = (),
        processes: int = 64,
        disk_mb: int = 64,
        read_only: Iterable[str | os.PathLike[str]] = (),
        image: str | None = None,
        oci_runtime: str | None = None,
    ) -> None:
        given = {
            name: value for name, value in locals().items() if name in SandboxConfig.model_fields
        }
        try:
            self._config = SandboxConfig.model_validate(given)
        except ValidationError as error:
            path, why = validation_problems(error, whole="runtime").popitem()
            raise DefinitionError(f"Sandbox: `{path}`: {why}.") from None
        all_sandboxes.add(self)

    def run(
        self, command: Sequence[str], *, files: Files | None = None, outputs: Iterable[str] = ()
    ) -> SandboxResult:
        """Writes `files` to /work, runs the command there, and reads back the files in `outputs`.

        Raises:
            SandboxError: The sandbox could not be set up, so the program did not run.
        """
        if isinstance(command, str) or not command or not all(map(_is_argument, command)):
            raise InvalidInput('Give the command as a list of strings, like ["python3", "a.py"].')
        if sys.platform != "linux":
            raise SandboxError("A sandbox needs Linux. Run the worker in a Linux virtual machine.")
        archive = pack_files(files or {}, self._config.disk_mb)
        entry = Entrypoint(self._config, archive, validate_paths(outputs))
        with ExitStack() as stack:
            try:
                cleanup = stack.enter_context(CleanupProcess())
                proxy = EgressProxy(cleanup, self._config) if self._config.allow_hosts else None
                launch = _prepare_launch(self._config, entry.wrap(command), proxy, cleanup)
                process = cleanup.start(launch.command, launch.env)
            except OSError as error:
                raise SandboxError(f"The sandbox could not be started: {error}.") from None
            streams = ProcessStreams(self._config, entry, cleanup.seconds_to_start)
            status = streams.communicate(process)
            if not streams.started:
                raise SandboxError(_explain_start_failure(self._config, launch, streams, status))
            exceeded, written = entry.parse_report(streams.report.content)
            exceeded |= launch.exceeded()
            if status is None:
                exceeded.add("time")
                status, written = _KILLED_EXIT_CODE, {}
            buffers = streams.stdout, streams.stderr, streams.report
            return SandboxResult(
                exit_code=status,
                stdout=streams.stdout.text,
                stderr=streams.stderr.text,
                truncated=any(buffer.is_truncated for buffer in buffers),
                exceeded=tuple(sorted(exceeded)),
                files=written,
                refused=proxy.collect_refusals() if proxy else (),
            )


def config_of(box: Sandbox) -> SandboxConfig:
    """Returns a sandbox's validated options, which are not part of its public interface."""
    return box._config


def _is_argument(word: object) -> bool:
    return isinstance(word, str) and "\0" not in word


def _prepare_launch(
    config: SandboxConfig, command: list[str], proxy: EgressProxy | None, cleanup: CleanupProcess
) -> LaunchCommand:
    mounts: dict[PurePath, Path] = {path: path for path in config.read_only}
    check_mounts(mounts)
    if proxy:
        mounts[EGRESS_DIR] = proxy.folder
    return RUNTIMES[config.runtime](config, command, mounts, cleanup)


def _explain_start_failure(
    config: SandboxConfig, launch: LaunchCommand, streams: ProcessStreams, status: int | None
) -> str:
    if "memory" in launch.exceeded():
        return (
            f"{config.runtime} and `files` do not fit in {config.memory_mb} MB. Raise `memory_mb`."
        )
    fallback = f"it took over {START_SECONDS} s" if status is None else f"status {status}"
    why = streams.startup_errors.text.strip().rstrip(".") or fallback
    return f"{config.runtime} did not start: {why}. {launch.remedy}"
