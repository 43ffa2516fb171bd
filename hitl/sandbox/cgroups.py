"""Limits the memory, CPU and process count of a sandbox run with Linux cgroups (v1 or v2)."""

import shlex
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hitl.errors import SandboxError
from hitl.sandbox.cleanup import CleanupProcess
from hitl.sandbox.config import MB
from hitl.sandbox.result import Limit

CONTROLLERS = ("memory", "pids", "cpu")
_CPU_PERIOD_MICROSECONDS = 100_000
_WORKERS_LEAF = "hitl-worker"
_REMEDY = (
    "Give the worker a cgroup that it may divide: `Delegate=yes` in its systemd unit, or "
    "`systemd-run --user --scope -p Delegate=yes hitl ...`. A container needs a writable "
    "/sys/fs/cgroup."
)


class Cgroup:
    """A new cgroup inside the worker's own. The cleanup process removes it after the run."""

    def __init__(
        self, cleanup: CleanupProcess, suffix: str, cpus: float, memory_mb: int, tasks: int
    ) -> None:
        try:
            parents = _own_cgroups()
            self._is_v2 = (parents["memory"] / "cgroup.controllers").exists()
            if self._is_v2:
                parents = dict.fromkeys(parents, _enable_controllers(parents["memory"]))
            self._by_controller = {
                name: parents[name] / f"{cleanup.name}-{suffix}" for name in parents
            }
            self._folders = sorted(set(self._by_controller.values()))
            cleanup.register(self._removal_command())
            for folder in self._folders:
                folder.mkdir()
            self._set_limits(memory_mb * MB, round(cpus * _CPU_PERIOD_MICROSECONDS), tasks)
        except OSError as error:
            raise SandboxError(
                f"The sandbox cannot limit memory, CPU and processes: {error}. {_REMEDY}"
            ) from None

    def command_prefix(self) -> list[str]:
        """Returns the arguments to put before a command so that it starts in this cgroup."""
        # In v1, `tasks` moves one thread without a global lock, which saves tens of milliseconds.
        members = "cgroup.procs" if self._is_v2 else "tasks"
        steps = [f"echo 0 > {shlex.quote(str(folder / members))}" for folder in self._folders]
        return ["/bin/sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh"]

    def exceeded(self) -> set[Limit]:
        """Returns the limits that the kernel has had to enforce in this cgroup."""
        memory = "memory.events" if self._is_v2 else "memory.oom_control"
        counts: dict[Limit, int] = {
            "memory": _read_counter(self._by_controller["memory"] / memory, "oom_kill"),
            "processes": _read_counter(self._by_controller["pids"] / "pids.events", "max"),
        }
        return {limit for limit, count in counts.items() if count}

    def _set_limits(self, memory: int, quota: int, tasks: int) -> None:
        if self._is_v2:
            required = {"memory.max": memory, "cpu.max": f"{quota} {_CPU_PERIOD_MICROSECONDS}"}
            swap = {"memory.swap.max": 0}
        else:
            required = {
                "memory.limit_in_bytes": memory,
                "memory.swappiness": 0,
                "cpu.cfs_period_us": _CPU_PERIOD_MICROSECONDS,
                "cpu.cfs_quota_us": quota,
            }
            swap = {"memory.memsw.limit_in_bytes": memory}
        for name, value in (required | {"pids.max": tasks} | swap).items():
            file = self._by_controller[name.partition(".")[0]] / name
            if name not in swap or file.exists():  # A kernel may be built without swap.
                _write(file, value)

    def _removal_command(self) -> str:
        folders = [shlex.quote(str(folder)) for folder in self._folders]
        remaining = " || ".join(f"[ -d {folder} ]" for folder in folders)
        members = " ".join(f"{folder}/cgroup.procs" for folder in folders)
        return (
            f"tries=0; while rmdir {' '.join(folders)}; {{ {remaining}; }} && "
            f"[ $((tries += 1)) -lt 500 ]; do kill -9 $(cat {members}); sleep 0.005; done"
        )


def _own_cgroups() -> dict[str, Path]:
    """Returns the folder of this process's cgroup for each controller."""
    memberships = {
        controller: PurePosixPath(path)
        for _, controllers, path in (
            line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()
        )
        for controller in controllers.split(",")
    }
    folders = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        for controller in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if (own := memberships.get(controller)) and own.is_relative_to(root):
                folders[controller] = Path(mount_point, own.relative_to(root))
    keys = {name: name if "memory" in memberships else "" for name in CONTROLLERS}
    if missing := [name for name, key in keys.items() if key not in folders]:
        raise OSError(f"no cgroup is mounted for {', '.join(missing)}")
    return {name: folders[key] for name, key in keys.items()}


def _enable_controllers(own: Path) -> Path:
    """Enables the controllers for the children of the worker's v2 cgroup, and returns its folder.

    A v2 cgroup cannot have both processes and limited children, so its processes move to a child.
    """
    parent = own.parent if own.name == _WORKERS_LEAF else own
    control = parent / "cgroup.subtree_control"
    if set(CONTROLLERS) <= set(control.read_text().split()):
        return parent
    if missing := set(CONTROLLERS) - set((parent / "cgroup.controllers").read_text().split()):
        raise OSError(f"{parent} has no controller for {', '.join(sorted(missing))}")
    if (parent / "cgroup.type").exists():  # The root cgroup lacks this file, and is exempt.
        (parent / _WORKERS_LEAF).mkdir(exist_ok=True)
        for _ in range(10):  # Processes may fork while they are being moved.
            for pid in (parent / "cgroup.procs").read_text().split():
                with suppress(ProcessLookupError):
                    _write(parent / _WORKERS_LEAF / "cgroup.procs", pid)
    _write(control, " ".join(f"+{name}" for name in CONTROLLERS))
    return parent


def _write(file: Path, value: object) -> None:
    try:
        file.write_text(str(value))
    except OSError as error:
        error.filename = str(file)
        raise


def _read_counter(file: Path, name: str) -> int:
    return int(dict(line.split() for line in file.read_text().splitlines())[name])
