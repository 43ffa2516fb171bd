"""gVisor: the program's system calls go to a kernel in user space."""

import json
from pathlib import Path
from typing import Any

from hitl.sandbox.bounds import MB, NOBODY, WORK, Bounds
from hitl.sandbox.cgroups import Cgroup
from hitl.sandbox.entry import ENVIRONMENT
from hitl.sandbox.janitor import Janitor, hand_over, program, unprivileged
from hitl.sandbox.runtimes import system
from hitl.sandbox.runtimes.launch import Launch, Mounts

_REMEDY = (
    "It needs unprivileged user namespaces and ptrace: allow them in sysctl, AppArmor or the "
    "container's seccomp profile. `memory_mb` must leave about 64 for gVisor itself. Under root, "
    "runsc and `read_only` must be readable by the user nobody."
)
# gVisor counts the program's processes itself. On the host each takes about thirty threads.
_THREADS_PER_PROCESS = 100
_OWN_THREADS = 256
_KERNELS_MOST = 2**22


def prepare(bounds: Bounds, command: list[str], mounts: Mounts, janitor: Janitor) -> Launch:
    runsc = [*unprivileged(), program("runsc", "runsc")]
    bundle = janitor.folder
    write_bundle(bundle, bounds, command, mounts)
    tasks = min(_OWN_THREADS + _THREADS_PER_PROCESS * bounds.processes, _KERNELS_MOST)
    cgroup = Cgroup(janitor, "box", bounds.cpus, bounds.memory_mb, tasks)
    return Launch(
        [*cgroup.entering(), *runsc, *arguments(bundle, bounds), janitor.name],
        cgroup.exceeded,
        _REMEDY,
    )


def arguments(bundle: Path, bounds: Bounds) -> list[str]:
    sockets = "open" if bounds.allow_hosts else "none"
    return [
        *("--rootless", "--ignore-cgroups", "--network=none", f"--host-uds={sockets}"),
        *(f"--root={bundle}/state", "run", f"--bundle={bundle}"),
    ]


def write_bundle(bundle: Path, bounds: Bounds, command: list[str], mounts: Mounts) -> None:
    root = bundle / "root"
    root.mkdir()
    root.chmod(0o755)
    hand_over(root)
    for link, target in system.links().items():
        (root / link.name).symlink_to(target)
    config = bundle / "config.json"
    config.write_text(json.dumps(_spec(bounds, command, {**system.mounts(), **mounts})))
    hand_over(config)


def _spec(bounds: Bounds, command: list[str], mounts: Mounts) -> dict[str, Any]:
    size = f"size={bounds.disk_mb * MB}"
    return {
        "ociVersion": "1.0.2",
        "hostname": "sandbox",
        "root": {"path": "root", "readonly": True},
        "process": {
            "args": command,
            "cwd": str(WORK),
            "env": [f"{name}={value}" for name, value in ENVIRONMENT.items()],
            "user": {"uid": NOBODY, "gid": NOBODY},
            "capabilities": {},
            "noNewPrivileges": True,
            "rlimits": [
                {"type": "RLIMIT_NPROC", "soft": bounds.processes, "hard": bounds.processes}
            ],
        },
        "mounts": [
            *(_mount(inside, "bind", outside, "rbind", "ro") for inside, outside in mounts.items()),
            _mount("/proc", "proc", "proc"),
            _mount(WORK, "tmpfs", "tmpfs", size, "mode=1777"),
            # gVisor would make these writable.
            _mount("/tmp", "tmpfs", "tmpfs", "ro"),
            _mount("/dev/shm", "tmpfs", "tmpfs", "ro"),
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
        },
    }


def _mount(inside: object, kind: str, source: object, *options: str) -> dict[str, Any]:
    return {"destination": str(inside), "type": kind, "source": str(source), "options": options}
