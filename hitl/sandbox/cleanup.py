"""A process that clears up after a run, even when the worker was killed in the middle of it."""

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

_NAME = "hitl-sandbox-janitor"
# An empty line or the end of the pipe sets it off. The last chore is done first.
_SCRIPT = """
trap '' HUP INT TERM
while IFS= read -r chore && [ -n "$chore" ]; do chores="$chore; $chores"; done
eval "$chores"
"""
_SYSTEM_PATH = "/usr/local/sbin:/usr/sbin:/sbin"


class CleanupProcess:
    def __init__(self) -> None:
        self.name = f"hitl{secrets.token_hex(8)}"
        """For whatever the run makes."""
        self._ready_by = time.monotonic() + START_SECONDS
        self._started = ExitStack()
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
        # Reaped only now, so that no id was free for reuse when the janitor killed by it.
        self._started.close()

    @property
    def seconds_to_start(self) -> float:
        """What is left of the time that all the run's preparations share."""
        return max(self._ready_by - time.monotonic(), 0)

    def afterwards(self, chore: str) -> None:
        """`chore` is a line of shell. Give it before making what it removes."""
        if "\n" in chore:
            raise SandboxError(f"A path or setting has a line break in it. Remove it: {chore!r}")
        assert self._process.stdin
        self._process.stdin.write(os.fsencode(f"{chore}\n"))

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        stdout: int = subprocess.PIPE,
        stderr: int = subprocess.PIPE,
    ) -> subprocess.Popen[bytes]:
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
        self._started.enter_context(process)
        self._started.callback(process.kill)
        self.afterwards(f"kill -9 -{process.pid}")
        for pipe in filter(None, (process.stdout, process.stderr)):
            chown_to_nobody(pipe.fileno())  # Or it could not open /dev/stdout.
        return process

    @cached_property
    def folder(self) -> Path:
        """Private to the run."""
        path = Path(tempfile.gettempdir(), self.name)
        self.afterwards(shlex.join(["rm", "-rf", str(path)]))
        path.mkdir(mode=0o700)
        chown_to_nobody(path)
        return path


def is_cleanup_process(process: psutil.Process) -> bool:
    """Or one of its chores. It ends by itself, and must be left to."""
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
    """Before a command, it makes that run as anyone but root, and die with the worker."""
    drop = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if os.geteuid() == 0 else []
    return [require_program("setpriv", "util-linux"), *drop, "--pdeathsig=KILL"]


def chown_to_nobody(file: Path | int) -> None:
    """To the user that `unprivileged` commands run as."""
    if os.geteuid() == 0:
        os.chown(file, NOBODY, NOBODY)
