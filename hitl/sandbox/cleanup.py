"""Starts a sandbox run's processes and cleans up after them, even if the worker is killed."""

import os
import secrets
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

import psutil

from hitl.errors import SandboxError
from hitl.sandbox.config import NOBODY, START_SECONDS

_NAME = "hitl-sandbox-cleanup"
# The script collects commands until an empty line or the end of input, then runs them in reverse.
_SCRIPT = """
trap '' HUP INT TERM
while IFS= read -r command && [ -n "$command" ]; do commands="$command; $commands"; done
eval "$commands"
"""
_SYSTEM_PATH = "/usr/local/sbin:/usr/sbin:/sbin"


class CleanupProcess:
    """A shell process that runs registered commands when the run ends or the worker dies."""

    def __init__(self) -> None:
        self.name = f"hitl{secrets.token_hex(8)}"
        """The run's unique name, which its cgroups, container and temporary folder share."""
        self._start_deadline = time.monotonic() + START_SECONDS
        self._children = ExitStack()
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, _NAME],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
            bufsize=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate(b"\n")
        # Children are reaped last, so that the cleanup commands cannot kill a reused process id.
        self._children.close()

    @property
    def seconds_to_start(self) -> float:
        """Returns how many seconds remain for setting up the sandbox and its proxy."""
        return max(self._start_deadline - time.monotonic(), 0)

    def register(self, command: str) -> None:
        """Adds a line of shell to run at cleanup. Call this before creating what it removes."""
        if "\n" in command:
            raise SandboxError(f"A path or setting has a line break in it. Remove it: {command!r}")
        assert self._process.stdin
        self._process.stdin.write(os.fsencode(f"{command}\n"))

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        stdout: int = subprocess.PIPE,
        stderr: int = subprocess.PIPE,
    ) -> subprocess.Popen[bytes]:
        """Starts a command in a new process group, which is killed at cleanup."""
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            env=env or {"PATH": os.defpath},
            cwd="/",
            start_new_session=True,
            bufsize=0,
        )
        self._children.enter_context(process)
        self._children.callback(process.kill)
        self.register(f"kill -9 -{process.pid}")
        for pipe in filter(None, (process.stdout, process.stderr)):
            chown_to_nobody(pipe.fileno())  # The child needs this to open /dev/stdout.
        return process

    @cached_property
    def folder(self) -> Path:
        """Returns the run's private temporary folder, which is created on first use."""
        path = Path(tempfile.gettempdir(), self.name)
        self.register(shlex.join(["rm", "-rf", str(path)]))
        path.mkdir(mode=0o700)
        chown_to_nobody(path)
        return path


def is_cleanup_process(process: psutil.Process) -> bool:
    """Returns whether this is a cleanup process or its child. Neither may be killed."""
    with suppress(OSError, psutil.Error):
        return psutil.Process(os.getsid(process.pid)).cmdline()[2:] == [_SCRIPT, _NAME]
    return False


def require_program(name: str, package: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path=_SYSTEM_PATH):
        return found
    raise SandboxError(
        f"The sandbox needs `{name}`, which is not on the PATH. "
        f"Install it, as with `apt-get install {package}`."
    )


def unprivileged_prefix() -> list[str]:
    """Returns a prefix that makes a command drop root privileges and die with the worker."""
    drop = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if os.geteuid() == 0 else []
    return [require_program("setpriv", "util-linux"), *drop, "--pdeathsig=KILL"]


def chown_to_nobody(file: Path | int) -> None:
    """Gives a file to the user `nobody` if the worker is root, so that the sandbox can use it."""
    if os.geteuid() == 0:
        os.chown(file, NOBODY, NOBODY)
