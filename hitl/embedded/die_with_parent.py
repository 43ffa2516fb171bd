"""A child process that cannot outlive its owner."""

import signal
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Only the owner holds the other end of the guard's input, so `read` returns when the owner dies,
# however it dies. (Linux's parent-death signal would fire when the starting *thread* ends.)
_GUARD = 'read _; kill -s "$1" -- "-$2"; kill -s CONT -- "-$2"'


@dataclass(frozen=True)
class ChildProcess:
    process: subprocess.Popen[bytes]
    _guard: subprocess.Popen[bytes]

    def release(self) -> None:
        """Call it once the process has ended, before its id can be given to another."""
        with self._guard:
            self._guard.kill()


def spawn_child(
    command: Sequence[str | Path], last_signal: signal.Signals, **options: Any
) -> ChildProcess:
    """Starts `command`, whose process group gets `last_signal` if this process dies first."""

    def start() -> ChildProcess:
        # In sessions of their own, Ctrl-C misses both, and the owner can shut down in order.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
        signal_name = last_signal.name.removeprefix("SIG")
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "hitl-guard", signal_name, str(process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return ChildProcess(process, guard)

    # Only the main thread is interrupted, so on another no Ctrl-C can come between the two.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(start).result()
