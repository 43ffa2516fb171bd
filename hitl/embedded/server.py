"""A server process that lives no longer than its owner."""

import signal
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from hitl.embedded.ports import free_port
from hitl.errors import ConfigError, Conflict

_START_SECONDS = 60
_STOP_SECONDS = 30
_POLL_SECONDS = 0.02
_LOG_LINES_SHOWN = 10

# Only the owner holds the other end of the guard's input, so `read` returns when the owner dies,
# however it dies. (Linux's parent-death signal would fire when the starting *thread* ends.)
_GUARD = 'read _; kill -s "$1" "$2"; kill -s CONT "$2"'


class Server(ABC):
    """Can be stopped, and started again on the same port."""

    name: str
    _clean_stop: signal.Signals
    _immediate_stop: signal.Signals

    def __init__(self, log: Path) -> None:
        self.port = free_port()
        self._log = log
        self._process: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise Conflict(f"{self.name} is stopped, so it has no process id.")
        return self._process.pid

    def start(self) -> None:
        """Return once the server answers. Does nothing if it is running."""
        if self._process and self._process.poll() is None:
            return
        self.stop()
        try:
            self._wait_until_ready(self._launch())
        except BaseException:
            self.stop(immediate=True)
            raise

    def stop(self, immediate: bool = False) -> None:
        """Return once the server is gone. To its data, an `immediate` stop is a crash."""
        if self._process:
            self._process.send_signal(self._immediate_stop if immediate else self._clean_stop)
            self._process.send_signal(signal.SIGCONT)  # a frozen server would never see it
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._process = None
        if self._guard:
            with self._guard:
                self._guard.kill()
            self._guard = None

    @abstractmethod
    def _launch(self) -> subprocess.Popen[bytes]:
        """Run the server's program with `_spawn`."""

    @abstractmethod
    def _answers(self) -> bool:
        """Whether a client can connect and sign in."""

    def _spawn(self, command: list[str | Path], **options: Any) -> subprocess.Popen[bytes]:
        # In sessions of their own, Ctrl-C misses both, and the owner can shut down in order.
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        stop = self._immediate_stop.name.removeprefix("SIG")
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "hitl-guard", stop, str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self._process

    def _wait_until_ready(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            if process.poll() is not None or time.monotonic() > deadline:
                lines = self._log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
                raise ConfigError("\n".join([f"{self.name} did not start. Its log ends:", *lines]))
            time.sleep(_POLL_SECONDS)
