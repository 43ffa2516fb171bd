"""Starts a child process that is stopped when its parent dies, even if the parent is killed."""

import signal
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Only the parent holds the other end of the guard's input, so `read` returns when the parent dies,
# however it dies. (Linux's parent-death signal would fire when the starting *thread* ends.)
_GUARD = 'read _; kill -s "$1" -- "-$2"; kill -s CONT -- "-$2"'


@dataclass(frozen=True)
class ChildProcess:
    """A child process, with the guard process that signals it if the parent dies."""

    process: subprocess.Popen[bytes]
    _guard: subprocess.Popen[bytes]

    def kill(self) -> None:
        """Kills the child, then its guard process, so that the guard cannot signal a reused pid."""
        self.process.kill()
        self.process.wait()
        with self._guard:
            self._guard.kill()

    def wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)


def spawn_child(
    command: Sequence[str | Path], death_signal: signal.Signals, **options: Any
) -> ChildProcess:
    """Starts `command`, whose process group gets `death_signal` if this process dies first."""

    def start() -> ChildProcess:
        # New sessions keep Ctrl-C from both processes, so the parent can stop them in order.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
        signal_name = death_signal.name.removeprefix("SIG")
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "hitl-guard", signal_name, str(process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return ChildProcess(process, guard)

    # Ctrl-C interrupts only the main thread, so on this one it cannot leave a child unguarded.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(start).result()
