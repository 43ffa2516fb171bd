"""Docker or Podman, with any image and OCI runtime."""

import json
import os
import shlex
import subprocess
from typing import Any

from hitl.errors import SandboxError
from hitl.sandbox.bounds import NOBODY, WORK, Bounds
from hitl.sandbox.entry import ENVIRONMENT
from hitl.sandbox.janitor import Janitor, program
from hitl.sandbox.result import Limit
from hitl.sandbox.runtimes.launch import Launch, Mounts

_PACKAGES = {"docker": "docker.io", "podman": "podman"}
_CLIENTS_VARIABLES = ("PATH", "HOME", "DOCKER_", "CONTAINER", "XDG_", "DBUS_", "SSH_AUTH_SOCK")
# Both clients pass on the worker's proxies, which may hold passwords.
_PROXIES = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "no", "all")]
_LATE_SECONDS = 3
"""For each request after the run."""
_REMEDY = "The image needs sh, head and tar, and the engine must know `oci_runtime`."


def prepare(bounds: Bounds, command: list[str], mounts: Mounts, janitor: Janitor) -> Launch:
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
    return Launch(start, exceeded, _REMEDY, client.env)


class _Client:
    def __init__(self, name: str, janitor: Janitor) -> None:
        self._janitor = janitor
        self.name = name
        self.path = program(name, _PACKAGES[name])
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
        raise SandboxError(f"`{self.name} {arguments[0]}` failed: {why}. {remedy or _REMEDY}")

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


def _options(bounds: Bounds, mounts: Mounts) -> list[str]:
    options = [
        *("--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck", "--init=false"),
        *("--network=none", "--ipc=none", "--read-only", "--hostname=sandbox"),
        *(f"--user={NOBODY}:{NOBODY}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        *(f"--memory={bounds.memory_mb}m", f"--memory-swap={bounds.memory_mb}m"),
        *(f"--cpus={bounds.cpus:.3f}", f"--pids-limit={bounds.processes}"),
        *(f"--tmpfs={WORK}:rw,exec,size={bounds.disk_mb}m,mode=1777", f"--workdir={WORK}"),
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


def _of(bounds: Bounds, command: list[str]) -> list[str]:
    return [f"--entrypoint={command[0]}", str(bounds.image), *command[1:]]
