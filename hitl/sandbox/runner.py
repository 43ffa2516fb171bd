import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePath
from weakref import WeakSet

from pydantic import ValidationError

from hitl.errors import DefinitionError, InvalidInput, SandboxError
from hitl.sandbox import entrypoint, runtimes
from hitl.sandbox.cleanup import CleanupProcess
from hitl.sandbox.config import EGRESS_DIR, START_SECONDS, SandboxConfig
from hitl.sandbox.egress import EgressProxy
from hitl.sandbox.entrypoint import Entrypoint, ProcessStreams
from hitl.sandbox.result import SandboxResult
from hitl.sandbox.runtimes import RUNTIMES, LaunchCommand
from hitl.schemas.requests import validation_problems

_KILLED = 137

all_sandboxes: WeakSet["Sandbox"] = WeakSet()
"""For `hitl doctor` to try."""


class Sandbox:
    """Runs programs that you do not trust, each in a fresh environment.

    Args:
        runtime: "bubblewrap", "runsc" (gVisor), "docker" or "podman".
        cpus: Cores' worth of processor time.
        memory_mb: For all its processes and files together.
        timeout: Seconds after which it is killed.
        allow_hosts: What it may reach through a proxy, like "pypi.org" or "10.0.0.5:8443".
        processes: How many processes and threads it may have at once.
        disk_mb: The size of /work, the only folder that it can write to.
        read_only: Files and folders that it may read, at the same paths.
        image: For Docker and Podman.
        oci_runtime: For Docker and Podman, like "runsc" or "io.containerd.kata.v2".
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
            self._bounds = SandboxConfig.model_validate(given)
        except ValidationError as error:
            path, why = validation_problems(error, whole="runtime").popitem()
            raise DefinitionError(f"Sandbox: `{path}`: {why}.") from None
        all_sandboxes.add(self)

    def run(
        self,
        command: Sequence[str],
        *,
        files: Mapping[str, str | bytes] | None = None,
        outputs: Iterable[str] = (),
    ) -> SandboxResult:
        """Runs a program in /work, with `files` there, and brings back `outputs` from there.

        Raises:
            SandboxError: It could not be confined, so it was not run.
        """
        if isinstance(command, str) or not command or not all(map(_is_argument, command)):
            raise InvalidInput('Give the command as a list of strings, like ["python3", "a.py"].')
        if sys.platform != "linux":
            raise SandboxError("A sandbox needs Linux. Run the worker in a Linux virtual machine.")
        archive = entrypoint.pack_files(files or {}, self._bounds.disk_mb)
        entry = Entrypoint(self._bounds, archive, entrypoint.validate_paths(outputs))
        with ExitStack() as stack:
            try:
                janitor = stack.enter_context(CleanupProcess())
                proxy = EgressProxy(janitor, self._bounds) if self._bounds.allow_hosts else None
                launch = _prepare(self._bounds, entry.around(command), proxy, janitor)
                process = janitor.start(launch.command, launch.env)
            except OSError as error:
                raise SandboxError(f"The sandbox could not be started: {error}.") from None
            exchange = ProcessStreams(self._bounds, entry, janitor.seconds_to_start)
            status = exchange.carry_out(process)
            if not exchange.started:
                raise SandboxError(_why_not_started(self._bounds, launch, exchange, status))
            return _result(entry, launch, exchange, status, proxy)


def config_of(box: Sandbox) -> SandboxConfig:
    return box._bounds


def _is_argument(word: object) -> bool:
    return isinstance(word, str) and "\0" not in word


def _prepare(
    bounds: SandboxConfig, command: list[str], proxy: EgressProxy | None, janitor: CleanupProcess
) -> LaunchCommand:
    mounts: dict[PurePath, Path] = {path: path for path in bounds.read_only}
    runtimes.check_mounts(mounts)
    if proxy:
        mounts[EGRESS_DIR] = proxy.folder
    return RUNTIMES[bounds.runtime](bounds, command, mounts, janitor)


def _why_not_started(
    bounds: SandboxConfig, launch: LaunchCommand, exchange: ProcessStreams, status: int | None
) -> str:
    if "memory" in launch.exceeded():
        return (
            f"{bounds.runtime} and `files` do not fit in {bounds.memory_mb} MB. Raise `memory_mb`."
        )
    silence = f"it took over {START_SECONDS} s" if status is None else f"status {status}"
    why = exchange.complaints.text.strip().rstrip(".") or silence
    return f"{bounds.runtime} did not start: {why}. {launch.remedy}"


def _result(
    entry: Entrypoint,
    launch: LaunchCommand,
    exchange: ProcessStreams,
    status: int | None,
    proxy: EgressProxy | None,
) -> SandboxResult:
    exceeded, files = entry.read(exchange.report.content)
    exceeded |= launch.exceeded()
    if status is None:
        exceeded.add("time")
        files = {}
    return SandboxResult(
        exit_code=_KILLED if status is None else status,
        stdout=exchange.stdout.text,
        stderr=exchange.stderr.text,
        truncated=exchange.stdout.is_cut or exchange.stderr.is_cut or exchange.report.is_cut,
        exceeded=tuple(sorted(exceeded)),
        files=files,
        refused=proxy.refused() if proxy else (),
    )
