"""The part of this machine that stands in for an image: its programs and libraries.

JOINED: Linux namespaces, with no daemon.

JOINED: gVisor: the program's system calls go to a kernel in user space.

JOINED: Docker or Podman, with any image and OCI runtime.

JOINED: Each runtime turns a command into one that runs it within bounds.
"""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from hitl.errors import SandboxError
from hitl.sandbox.cgroups import Cgroup
from hitl.sandbox.cleanup import (
    CleanupProcess,
    chown_to_nobody,
    require_program,
    unprivileged_prefix,
)
from hitl.sandbox.config import MB, NOBODY, WORK_DIR, SandboxConfig
from hitl.sandbox.entrypoint import ENVIRONMENT
from hitl.sandbox.result import Limit

Mounts = Mapping[PurePath, Path]
"""What is shared read-only, by where it appears inside."""


@dataclass(frozen=True)
class LaunchCommand:
    command: list[str]
    exceeded: Callable[[], set[Limit]]
    """Asked when the command has ended or is out of time."""
    remedy: str
    """What is most likely wrong if it does not start."""
    env: Mapping[str, str] | None = None
    """For the runtime, not the program."""


SandboxRuntime = Callable[[SandboxConfig, list[str], Mounts, CleanupProcess], LaunchCommand]
"""It raises `SandboxError` if it is missing or cannot enforce a limit."""


_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
# Not all of /usr: applications, and their secrets, are often put in /usr/src or /usr/local/etc.
_SHARED = [
    *(Path(top, folder) for top in ("/", "/usr", "/usr/local") for folder in _FOLDERS),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "fonts", "ssl/certs")),
    Path("/etc/pki/ca-trust"),
    Path("/etc/pki/tls/certs"),
]


def system_mounts() -> dict[PurePath, Path]:
    linked = system_links()
    found: dict[PurePath, Path] = {
        path: path for path in _SHARED if path.exists() and path not in linked
    }
    check_mounts(found)
    return found


def system_links() -> dict[PurePath, Path]:
    """Like /bin, on systems that keep everything in /usr."""
    return {path: path.readlink() for name in _FOLDERS if (path := Path("/", name)).is_symlink()}


def is_mounted(program: str, read_only: Iterable[Path]) -> bool:
    path = Path(program)
    return not path.is_absolute() or any(map(path.is_relative_to, (*_SHARED, *read_only)))


def check_mounts(shared: Mounts) -> None:
    here = Path.cwd()
    for path in shared.values():
        if not path.exists():
            raise SandboxError(f"`read_only` names {path}, which does not exist. Correct it.")
        if here.is_relative_to(path.resolve()):
            raise SandboxError(
                f"The sandbox would see {path}, and so the worker's own folder {here}. "
                "Share a narrower folder, or start the worker elsewhere."
            )


_BUBBLEWRAP_REMEDY = (
    "It needs bubblewrap 0.8 or later, and unprivileged user namespaces: allow them in sysctl, "
    "AppArmor or the container's seccomp profile. Under root, `read_only` must be readable by "
    "the user nobody."
)


def prepare_bubblewrap(
    bounds: SandboxConfig, command: list[str], mounts: Mounts, janitor: CleanupProcess
) -> LaunchCommand:
    options: list[object] = [
        *("--unshare-all", "--unshare-user", "--disable-userns", "--as-pid-1"),
        *("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"),
        *("--uid", NOBODY, "--gid", NOBODY, "--hostname", "sandbox"),
    ]
    for name, value in ENVIRONMENT.items():
        options += ["--setenv", name, value]
    for link, target in system_links().items():
        options += ["--symlink", target, link]
    for inside, outside in {**system_mounts(), **mounts}.items():
        options += ["--ro-bind", outside, inside]
    options += ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev"]
    options += ["--size", bounds.disk_mb * MB, "--tmpfs", WORK_DIR, "--chdir", WORK_DIR]
    options += ["--remount-ro", "/"]
    bwrap = [*unprivileged_prefix(), require_program("bwrap", "bubblewrap"), *map(str, options)]
    tasks = bounds.processes + 1  # One is bwrap itself.
    cgroup = Cgroup(janitor, "box", bounds.cpus, bounds.memory_mb, tasks)
    return LaunchCommand(
        [*cgroup.entering(), *bwrap, "--", *command], cgroup.exceeded, _BUBBLEWRAP_REMEDY
    )


_GVISOR_REMEDY = (
    "It needs unprivileged user namespaces and ptrace: allow them in sysctl, AppArmor or the "
    "container's seccomp profile. `memory_mb` must leave about 64 for gVisor itself. Under root, "
    "runsc and `read_only` must be readable by the user nobody."
)
# gVisor counts the program's processes itself. On the host each takes about thirty threads.
_THREADS_PER_PROCESS = 100
_OWN_THREADS = 256
_KERNELS_MOST = 2**22


def prepare_gvisor(
    bounds: SandboxConfig, command: list[str], mounts: Mounts, janitor: CleanupProcess
) -> LaunchCommand:
    runsc = [*unprivileged_prefix(), require_program("runsc", "runsc")]
    bundle = janitor.folder
    write_bundle(bundle, bounds, command, mounts)
    tasks = min(_OWN_THREADS + _THREADS_PER_PROCESS * bounds.processes, _KERNELS_MOST)
    cgroup = Cgroup(janitor, "box", bounds.cpus, bounds.memory_mb, tasks)
    return LaunchCommand(
        [*cgroup.entering(), *runsc, *runsc_arguments(bundle, bounds), janitor.name],
        cgroup.exceeded,
        _GVISOR_REMEDY,
    )


def runsc_arguments(bundle: Path, bounds: SandboxConfig) -> list[str]:
    sockets = "open" if bounds.allow_hosts else "none"
    return [
        *("--rootless", "--ignore-cgroups", "--network=none", f"--host-uds={sockets}"),
        *(f"--root={bundle}/state", "run", f"--bundle={bundle}"),
    ]


def write_bundle(bundle: Path, bounds: SandboxConfig, command: list[str], mounts: Mounts) -> None:
    root = bundle / "root"
    root.mkdir()
    root.chmod(0o755)
    chown_to_nobody(root)
    for link, target in system_links().items():
        (root / link.name).symlink_to(target)
    config = bundle / "config.json"
    config.write_text(json.dumps(_spec(bounds, command, {**system_mounts(), **mounts})))
    chown_to_nobody(config)


def _spec(bounds: SandboxConfig, command: list[str], mounts: Mounts) -> dict[str, Any]:
    size = f"size={bounds.disk_mb * MB}"
    return {
        "ociVersion": "1.0.2",
        "hostname": "sandbox",
        "root": {"path": "root", "readonly": True},
        "process": {
            "args": command,
            "cwd": str(WORK_DIR),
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
            _mount(WORK_DIR, "tmpfs", "tmpfs", size, "mode=1777"),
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


_PACKAGES = {"docker": "docker.io", "podman": "podman"}
_CLIENTS_VARIABLES = ("PATH", "HOME", "DOCKER_", "CONTAINER", "XDG_", "DBUS_", "SSH_AUTH_SOCK")
# Both clients pass on the worker's proxies, which may hold passwords.
_PROXIES = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "no", "all")]
_LATE_SECONDS = 3
"""For each request after the run."""
_CONTAINER_REMEDY = "The image needs sh, head and tar, and the engine must know `oci_runtime`."


def prepare_container(
    bounds: SandboxConfig, command: list[str], mounts: Mounts, janitor: CleanupProcess
) -> LaunchCommand:
    client = _Client(bounds.runtime, janitor)
    _require_limits(client)
    _require_image(client, str(bounds.image))
    removal = client.line("rm", "--force", "--volumes", janitor.name)
    janitor.afterwards(f"{removal} || {removal}")
    # Apart from starting it, so that no container appears and runs after the janitor has been.
    client.ask("create", f"--name={janitor.name}", *_options(bounds, mounts), *_of(bounds, command))

    def exceeded() -> set[Limit]:
        try:
            [container] = json.loads(client.ask("container", "inspect", janitor.name, late=True))
        except SandboxError:  # That would say that the program did not run.
            return set()
        return {"memory"} if container["State"]["OOMKilled"] else set()

    start = [client.path, "start", "--attach", "--interactive", janitor.name]
    return LaunchCommand(start, exceeded, _CONTAINER_REMEDY, client.env)


class _Client:
    def __init__(self, name: str, janitor: CleanupProcess) -> None:
        self._janitor = janitor
        self.name = name
        self.path = require_program(name, _PACKAGES[name])
        self.env = {
            key: value for key, value in os.environ.items() if key.startswith(_CLIENTS_VARIABLES)
        }

    def ask(self, *arguments: str, remedy: str = "", late: bool = False) -> str:
        try:
            done = subprocess.run(
                [self.path, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self.env,
                encoding="utf-8",
                errors="replace",
                timeout=_LATE_SECONDS if late else self._janitor.seconds_to_start,
            )
        except subprocess.TimeoutExpired:
            why = "it did not answer in time"
        else:
            if not done.returncode:
                return done.stdout
            why = done.stderr.strip().rstrip(".")
        raise SandboxError(
            f"`{self.name} {arguments[0]}` failed: {why}. {remedy or _CONTAINER_REMEDY}"
        )

    def line(self, *arguments: str) -> str:
        settings = [f"{key}={value}" for key, value in self.env.items()]
        return shlex.join(["timeout", str(_LATE_SECONDS), "env", *settings, self.path, *arguments])


def _require_limits(client: _Client) -> None:
    """An engine that lacks a controller only warns, and runs the container without the limit."""
    remedy = "Start the engine, and let the worker's user reach it."
    info: dict[str, Any] = json.loads(client.ask("info", "--format={{json .}}", remedy=remedy))
    if errors := info.get("ServerErrors"):
        raise SandboxError(f"{errors[0]} {remedy}")
    if "host" in info:
        has = set(info["host"].get("cgroupControllers") or ())
    else:
        flags = {"memory": "MemoryLimit", "cpu": "CpuCfsQuota", "pids": "PidsLimit"}
        has = {controller for controller, flag in flags.items() if info.get(flag)}
    if missing := sorted({"memory", "cpu", "pids"} - has):
        raise SandboxError(
            f"{client.name} cannot limit {', '.join(missing)} here. "
            "Use cgroup v2, and delegate those controllers to the engine's user."
        )


def _require_image(client: _Client, image: str) -> None:
    remedy = f"Fetch it first, with `{client.name} pull {image}`."
    [found] = json.loads(client.ask("image", "inspect", image, remedy=remedy))
    if volumes := (found.get("Config") or {}).get("Volumes"):
        raise SandboxError(
            f"{image} declares a volume at {', '.join(volumes)}, which no limit would cover. "
            "Build an image without VOLUME."
        )


def _options(bounds: SandboxConfig, mounts: Mounts) -> list[str]:
    options = [
        *("--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck", "--init=false"),
        *("--network=none", "--ipc=none", "--read-only", "--hostname=sandbox"),
        *(f"--user={NOBODY}:{NOBODY}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        *(f"--memory={bounds.memory_mb}m", f"--memory-swap={bounds.memory_mb}m"),
        *(f"--cpus={bounds.cpus:.3f}", f"--pids-limit={bounds.processes}"),
        *(f"--tmpfs={WORK_DIR}:rw,exec,size={bounds.disk_mb}m,mode=1777", f"--workdir={WORK_DIR}"),
        *(f"--env={name}={value}" for name, value in ENVIRONMENT.items() if name != "PATH"),
        *(f"--env={spelling}=" for name in _PROXIES for spelling in (name, name.upper())),
    ]
    for inside, outside in mounts.items():
        if set(str(outside)) & set(',"'):
            raise SandboxError(f"{outside} has a comma or a quote in it. Rename it.")
        options.append(f"--mount=type=bind,source={outside},destination={inside},readonly")
    if bounds.runtime == "podman":
        options += ["--read-only-tmpfs=false", "--http-proxy=false"]
    if bounds.oci_runtime:
        options.append(f"--runtime={bounds.oci_runtime}")
    return options


def _of(bounds: SandboxConfig, command: list[str]) -> list[str]:
    return [f"--entrypoint={command[0]}", str(bounds.image), *command[1:]]


RUNTIMES: dict[str, SandboxRuntime] = {
    "bubblewrap": prepare_bubblewrap,
    "runsc": prepare_gvisor,
    "docker": prepare_container,
    "podman": prepare_container,
}
