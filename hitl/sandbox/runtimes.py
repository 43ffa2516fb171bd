"""Builds the command line that confines a program, for each sandbox runtime.

bubblewrap and gVisor mount this machine's programs and libraries read-only. Docker and Podman use
an image instead.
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
from hitl.sandbox.cgroups import CONTROLLERS, Cgroup
from hitl.sandbox.cleanup import (
    CleanupProcess,
    chown_to_nobody,
    require_program,
    unprivileged_prefix,
)
from hitl.sandbox.config import MB, NOBODY, WORK_DIR, SandboxConfig
from hitl.sandbox.entrypoint import ENVIRONMENT
from hitl.sandbox.result import Limit

_SYSTEM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
# The rest of /usr is left out, since /usr/src and /usr/local/etc often hold applications' secrets.
_SYSTEM_PATHS = [
    *(Path(top, folder) for top in ("/", "/usr", "/usr/local") for folder in _SYSTEM_FOLDERS),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "fonts", "ssl/certs")),
    Path("/etc/pki/ca-trust"),
    Path("/etc/pki/tls/certs"),
]

_BUBBLEWRAP_REMEDY = (
    "It needs bubblewrap 0.8 or later, and unprivileged user namespaces: allow them in sysctl, "
    "AppArmor or the container's seccomp profile. Under root, `read_only` must be readable by "
    "the user nobody."
)
_GVISOR_REMEDY = (
    "It needs unprivileged user namespaces and ptrace: allow them in sysctl, AppArmor or the "
    "container's seccomp profile. `memory_mb` must leave about 64 for gVisor itself. Under root, "
    "runsc and `read_only` must be readable by the user nobody."
)
_CONTAINER_REMEDY = "The image needs sh, head and tar, and the engine must know `oci_runtime`."

# gVisor enforces the process limit itself. On the host, each process takes about thirty threads.
_THREADS_PER_PROCESS = 100
_GVISOR_THREADS = 256
_KERNEL_MAX_PIDS = 2**22

_PACKAGES = {"docker": "docker.io", "podman": "podman"}
_CLIENT_VARIABLES = ("PATH", "HOME", "DOCKER_", "CONTAINER", "XDG_", "DBUS_", "SSH_AUTH_SOCK")
# These are blanked, since both clients pass on the worker's proxy URLs, which may hold passwords.
_PROXY_VARIABLES = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "no", "all")]
_AFTER_RUN_SECONDS = 3
"""The timeout of each `docker` or `podman` command that follows the run."""

Mounts = Mapping[PurePath, Path]
"""Maps each read-only path inside the sandbox to its source on this machine."""


@dataclass(frozen=True)
class LaunchCommand:
    """A command line that starts a sandbox, with the means to diagnose a failure."""

    command: list[str]
    exceeded: Callable[[], set[Limit]]
    """Returns the limits that were reached. Call it after the command has ended or timed out."""
    remedy: str
    """The advice to show if the sandbox does not start."""
    env: Mapping[str, str] | None = None
    """The environment of the runtime's own process. The confined program does not see it."""


def is_mounted(program: str, read_only: Iterable[Path]) -> bool:
    """Returns whether `program` is visible in a bubblewrap or gVisor sandbox.

    A relative path is assumed to be visible.
    """
    path = Path(program)
    return not path.is_absolute() or any(map(path.is_relative_to, (*_SYSTEM_PATHS, *read_only)))


def check_mounts(shared: Mounts) -> None:
    """Refuses a mount that does not exist, or that would expose the worker's current folder."""
    here = Path.cwd()
    for path in shared.values():
        if not path.exists():
            raise SandboxError(f"`read_only` names {path}, which does not exist. Correct it.")
        if here.is_relative_to(path.resolve()):
            raise SandboxError(
                f"The sandbox would see {path}, and so the worker's own folder {here}. "
                "Share a narrower folder, or start the worker elsewhere."
            )


def _system_mounts() -> dict[PurePath, Path]:
    """Returns the folders of programs, libraries and certificates that a sandbox may read."""
    linked = _system_links()
    found: dict[PurePath, Path] = {
        path: path for path in _SYSTEM_PATHS if path.exists() and path not in linked
    }
    check_mounts(found)
    return found


def _system_links() -> dict[PurePath, Path]:
    """Returns the top-level symbolic links and their targets, such as /bin to usr/bin."""
    return {
        path: path.readlink() for name in _SYSTEM_FOLDERS if (path := Path("/", name)).is_symlink()
    }


def _prepare_bubblewrap(
    config: SandboxConfig, command: list[str], mounts: Mounts, cleanup: CleanupProcess
) -> LaunchCommand:
    """Confines the command with Linux namespaces, which need no daemon."""
    options: list[object] = [
        *("--unshare-all", "--unshare-user", "--disable-userns", "--as-pid-1"),
        *("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"),
        *("--uid", NOBODY, "--gid", NOBODY, "--hostname", "sandbox"),
    ]
    for name, value in ENVIRONMENT.items():
        options += ["--setenv", name, value]
    for link, target in _system_links().items():
        options += ["--symlink", target, link]
    for inside, outside in {**_system_mounts(), **mounts}.items():
        options += ["--ro-bind", outside, inside]
    options += ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev"]
    options += ["--size", config.disk_mb * MB, "--tmpfs", WORK_DIR, "--chdir", WORK_DIR]
    options += ["--remount-ro", "/"]
    bwrap = [*unprivileged_prefix(), require_program("bwrap", "bubblewrap"), *map(str, options)]
    tasks = config.processes + 1  # bwrap itself counts as one process.
    cgroup = Cgroup(cleanup, "box", config.cpus, config.memory_mb, tasks)
    return LaunchCommand(
        [*cgroup.command_prefix(), *bwrap, "--", *command], cgroup.exceeded, _BUBBLEWRAP_REMEDY
    )


def _prepare_gvisor(
    config: SandboxConfig, command: list[str], mounts: Mounts, cleanup: CleanupProcess
) -> LaunchCommand:
    """Confines the command with gVisor, which handles its system calls in user space."""
    runsc = [*unprivileged_prefix(), require_program("runsc", "runsc")]
    bundle = cleanup.folder
    write_bundle(bundle, config, command, mounts)
    tasks = min(_GVISOR_THREADS + _THREADS_PER_PROCESS * config.processes, _KERNEL_MAX_PIDS)
    cgroup = Cgroup(cleanup, "box", config.cpus, config.memory_mb, tasks)
    return LaunchCommand(
        [*cgroup.command_prefix(), *runsc, *runsc_arguments(bundle, config), cleanup.name],
        cgroup.exceeded,
        _GVISOR_REMEDY,
    )


def runsc_arguments(bundle: Path, config: SandboxConfig) -> list[str]:
    sockets = "open" if config.allow_hosts else "none"
    return [
        *("--rootless", "--ignore-cgroups", "--network=none", f"--host-uds={sockets}"),
        *(f"--root={bundle}/state", "run", f"--bundle={bundle}"),
    ]


def write_bundle(bundle: Path, config: SandboxConfig, command: list[str], mounts: Mounts) -> None:
    """Writes the OCI bundle that runsc reads: an empty root folder and `config.json`."""
    root = bundle / "root"
    root.mkdir()
    root.chmod(0o755)
    chown_to_nobody(root)
    for link, target in _system_links().items():
        (root / link.name).symlink_to(target)
    file = bundle / "config.json"
    file.write_text(json.dumps(_oci_spec(config, command, {**_system_mounts(), **mounts})))
    chown_to_nobody(file)


def _oci_spec(config: SandboxConfig, command: list[str], mounts: Mounts) -> dict[str, Any]:
    size = f"size={config.disk_mb * MB}"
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
                {"type": "RLIMIT_NPROC", "soft": config.processes, "hard": config.processes}
            ],
        },
        "mounts": [
            *(_oci_mount(path, "bind", source, "rbind", "ro") for path, source in mounts.items()),
            _oci_mount("/proc", "proc", "proc"),
            _oci_mount(WORK_DIR, "tmpfs", "tmpfs", size, "mode=1777"),
            # gVisor makes these two writable unless they are mounted read-only.
            _oci_mount("/tmp", "tmpfs", "tmpfs", "ro"),
            _oci_mount("/dev/shm", "tmpfs", "tmpfs", "ro"),
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
        },
    }


def _oci_mount(inside: object, kind: str, source: object, *options: str) -> dict[str, Any]:
    return {"destination": str(inside), "type": kind, "source": str(source), "options": options}


def _prepare_container(
    config: SandboxConfig, command: list[str], mounts: Mounts, cleanup: CleanupProcess
) -> LaunchCommand:
    """Creates a Docker or Podman container, and returns the command line that starts it."""
    client = _ContainerCli(config.runtime, cleanup)
    _require_limits(client)
    _require_image(client, str(config.image))
    removal = client.shell_line("rm", "--force", "--volumes", cleanup.name)
    cleanup.register(f"{removal} || {removal}")
    # Creating and starting are separate steps, so that no container can start after the cleanup.
    program = [f"--entrypoint={command[0]}", str(config.image), *command[1:]]
    client.run("create", f"--name={cleanup.name}", *_container_options(config, mounts), *program)

    def exceeded() -> set[Limit]:
        try:
            [found] = json.loads(client.run("container", "inspect", cleanup.name, after_run=True))
        except SandboxError:  # Raising this would wrongly report that the program did not run.
            return set()
        return {"memory"} if found["State"]["OOMKilled"] else set()

    start = [client.path, "start", "--attach", "--interactive", cleanup.name]
    return LaunchCommand(start, exceeded, _CONTAINER_REMEDY, client.env)


class _ContainerCli:
    def __init__(self, name: str, cleanup: CleanupProcess) -> None:
        self._cleanup = cleanup
        self.name = name
        self.path = require_program(name, _PACKAGES[name])
        self.env = {
            key: value for key, value in os.environ.items() if key.startswith(_CLIENT_VARIABLES)
        }

    def run(self, *arguments: str, remedy: str = "", after_run: bool = False) -> str:
        try:
            done = subprocess.run(
                [self.path, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self.env,
                encoding="utf-8",
                errors="replace",
                timeout=_AFTER_RUN_SECONDS if after_run else self._cleanup.seconds_to_start,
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

    def shell_line(self, *arguments: str) -> str:
        """Returns the command as a line of shell for the cleanup process."""
        settings = [f"{key}={value}" for key, value in self.env.items()]
        return shlex.join(
            ["timeout", str(_AFTER_RUN_SECONDS), "env", *settings, self.path, *arguments]
        )


def _require_limits(client: _ContainerCli) -> None:
    """Raises if Docker or Podman cannot enforce a limit. They would only warn and run anyway."""
    remedy = "Start the engine, and let the worker's user reach it."
    info: dict[str, Any] = json.loads(client.run("info", "--format={{json .}}", remedy=remedy))
    if errors := info.get("ServerErrors"):
        raise SandboxError(f"{errors[0]} {remedy}")
    if "host" in info:
        available = set(info["host"].get("cgroupControllers") or ())
    else:
        flags = {"memory": "MemoryLimit", "cpu": "CpuCfsQuota", "pids": "PidsLimit"}
        available = {controller for controller, flag in flags.items() if info.get(flag)}
    if missing := sorted(set(CONTROLLERS) - available):
        raise SandboxError(
            f"{client.name} cannot limit {', '.join(missing)} here. "
            "Use cgroup v2, and delegate those controllers to the engine's user."
        )


def _require_image(client: _ContainerCli, image: str) -> None:
    remedy = f"Fetch it first, with `{client.name} pull {image}`."
    [found] = json.loads(client.run("image", "inspect", image, remedy=remedy))
    if volumes := (found.get("Config") or {}).get("Volumes"):
        raise SandboxError(
            f"{image} declares a volume at {', '.join(volumes)}, which no limit would cover. "
            "Build an image without VOLUME."
        )


def _container_options(config: SandboxConfig, mounts: Mounts) -> list[str]:
    options = [
        *("--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck", "--init=false"),
        *("--network=none", "--ipc=none", "--read-only", "--hostname=sandbox"),
        *(f"--user={NOBODY}:{NOBODY}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        *(f"--memory={config.memory_mb}m", f"--memory-swap={config.memory_mb}m"),
        *(f"--cpus={config.cpus:.3f}", f"--pids-limit={config.processes}"),
        *(f"--tmpfs={WORK_DIR}:rw,exec,size={config.disk_mb}m,mode=1777", f"--workdir={WORK_DIR}"),
        *(f"--env={name}={value}" for name, value in ENVIRONMENT.items() if name != "PATH"),
        *(f"--env={spelling}=" for name in _PROXY_VARIABLES for spelling in (name, name.upper())),
    ]
    for inside, outside in mounts.items():
        if set(str(outside)) & set(',"'):
            raise SandboxError(f"{outside} has a comma or a quote in it. Rename it.")
        options.append(f"--mount=type=bind,source={outside},destination={inside},readonly")
    if config.runtime == "podman":
        options += ["--read-only-tmpfs=false", "--http-proxy=false"]
    if config.oci_runtime:
        options.append(f"--runtime={config.oci_runtime}")
    return options


# Each function raises `SandboxError` if its runtime is missing or cannot enforce a limit.
RUNTIMES = {
    "bubblewrap": _prepare_bubblewrap,
    "runsc": _prepare_gvisor,
    "docker": _prepare_container,
    "podman": _prepare_container,
}
