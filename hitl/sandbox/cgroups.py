"""Limits on a run's processes taken together. Its cgroups lie inside the worker's own."""

import shlex
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hitl.errors import SandboxError
from hitl.sandbox.cleanup import CleanupProcess
from hitl.sandbox.config import MB
from hitl.sandbox.result import Limit

_CONTROLLERS = ("memory", "pids", "cpu")
_PERIOD = 100_000
_WORKERS_LEAF = "hitl-worker"
_REMEDY = (
    "Give the worker a cgroup that it may divide: `Delegate=yes` in its systemd unit, or "
    "`systemd-run --user --scope -p Delegate=yes hitl ...`. A container needs a writable "
    "/sys/fs/cgroup."
)


class Cgroup:
    def __init__(
        self, janitor: CleanupProcess, part: str, cpus: float, memory_mb: int, tasks: int
    ) -> None:
        try:
            parents = _parents()
            self._unified = (parents["memory"] / "cgroup.controllers").exists()
            if self._unified:
                parents = dict.fromkeys(parents, _divisible(parents["memory"]))
            self._of = {name: parents[name] / f"{janitor.name}-{part}" for name in parents}
            self._folders = sorted(set(self._of.values()))
            janitor.afterwards(self._removal())
            for folder in self._folders:
                folder.mkdir()
            self._limit(memory_mb * MB, round(cpus * _PERIOD), tasks)
        except OSError as error:
            raise SandboxError(
                f"The sandbox cannot limit memory, CPU and processes: {error}. {_REMEDY}"
            ) from None

    def entering(self) -> list[str]:
        """Before a command, it makes that begin inside."""
        # Moving one thread takes no global lock, which saves tens of milliseconds.
        door = "cgroup.procs" if self._unified else "tasks"
        steps = [f"echo 0 > {shlex.quote(str(folder / door))}" for folder in self._folders]
        return ["/bin/sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh"]

    def exceeded(self) -> set[Limit]:
        memory = "memory.events" if self._unified else "memory.oom_control"
        counts: dict[Limit, int] = {
            "memory": _count(self._of["memory"] / memory, "oom_kill"),
            "processes": _count(self._of["pids"] / "pids.events", "max"),
        }
        return {limit for limit, count in counts.items() if count}

    def _limit(self, memory: int, quota: int, tasks: int) -> None:
        if self._unified:
            required = {"memory.max": memory, "cpu.max": f"{quota} {_PERIOD}"}
            swap = {"memory.swap.max": 0}
        else:
            required = {
                "memory.limit_in_bytes": memory,
                "memory.swappiness": 0,
                "cpu.cfs_period_us": _PERIOD,
                "cpu.cfs_quota_us": quota,
            }
            swap = {"memory.memsw.limit_in_bytes": memory}
        for name, value in (required | {"pids.max": tasks} | swap).items():
            file = self._of[name.partition(".")[0]] / name
            if name not in swap or file.exists():  # A kernel may be built without swap.
                _write(file, value)

    def _removal(self) -> str:
        folders = [shlex.quote(str(folder)) for folder in self._folders]
        remaining = " || ".join(f"[ -d {folder} ]" for folder in folders)
        members = " ".join(f"{folder}/cgroup.procs" for folder in folders)
        return (
            f"tries=0; while rmdir {' '.join(folders)}; {{ {remaining}; }} && "
            f"[ $((tries += 1)) -lt 500 ]; do kill -9 $(cat {members}); sleep 0.005; done"
        )


def _parents() -> dict[str, Path]:
    """The folder of our own cgroup, for each controller."""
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
            if (ours := memberships.get(controller)) and ours.is_relative_to(root):
                folders[controller] = Path(mount_point, ours.relative_to(root))
    keys = {name: name if "memory" in memberships else "" for name in _CONTROLLERS}
    if missing := [name for name, key in keys.items() if key not in folders]:
        raise OSError(f"no cgroup is mounted for {', '.join(missing)}")
    return {name: folders[key] for name, key in keys.items()}


def _divisible(ours: Path) -> Path:
    """A v2 cgroup has either processes or limited children, so ours move one level down."""
    parent = ours.parent if ours.name == _WORKERS_LEAF else ours
    control = parent / "cgroup.subtree_control"
    if set(_CONTROLLERS) <= set(control.read_text().split()):
        return parent
    if missing := set(_CONTROLLERS) - set((parent / "cgroup.controllers").read_text().split()):
        raise OSError(f"{parent} has no controller for {', '.join(sorted(missing))}")
    if (parent / "cgroup.type").exists():  # The machine's root cgroup has none, and is exempt.
        (parent / _WORKERS_LEAF).mkdir(exist_ok=True)
        for _ in range(10):  # Some fork meanwhile.
            for pid in (parent / "cgroup.procs").read_text().split():
                with suppress(ProcessLookupError):
                    _write(parent / _WORKERS_LEAF / "cgroup.procs", pid)
    _write(control, " ".join(f"+{name}" for name in _CONTROLLERS))
    return parent


def _write(file: Path, value: object) -> None:
    try:
        file.write_text(str(value))
    except OSError as error:
        error.filename = str(file)
        raise


def _count(file: Path, name: str) -> int:
    return int(dict(line.split() for line in file.read_text().splitlines())[name])
