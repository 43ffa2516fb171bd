"""A server process that lives no longer than its owner."""

import signal
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from hitl.embedded.ports import free_port
from hitl.embedded.tether import Tethered, tether
from hitl.errors import ConfigError, Conflict

_START_SECONDS = 60
_STOP_SECONDS = 30
_POLL_SECONDS = 0.02
_LOG_LINES_SHOWN = 10


class Server(ABC):
    """Can be stopped, and started again on the same port."""

    name: str
    _clean_stop: signal.Signals
    _immediate_stop: signal.Signals

    def __init__(self, log: Path) -> None:
        self.port = free_port()
        self._log = log
        self._child: Tethered | None = None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise Conflict(f"{self.name} is stopped, so it has no process id.")
        return self._child.process.pid

    def start(self) -> None:
        """Return once the server answers. Does nothing if it is running."""
        if self._child and self._child.process.poll() is None:
            return
        self.stop()
        try:
            self._wait_until_ready(self._launch())
        except BaseException:
            self.stop(immediate=True)
            raise

    def stop(self, immediate: bool = False) -> None:
        """Return once the server is gone. To its data, an `immediate` stop is a crash."""
        if self._child is None:
            return
        process = self._child.process
        process.send_signal(self._immediate_stop if immediate else self._clean_stop)
        process.send_signal(signal.SIGCONT)  # a frozen server would never see it
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        self._child.release()
        self._child = None

    @abstractmethod
    def _launch(self) -> subprocess.Popen[bytes]:
        """Run the server's program with `_spawn`."""

    @abstractmethod
    def _answers(self) -> bool:
        """Whether a client can connect and sign in."""

    def _spawn(self, command: list[str | Path], **options: Any) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log:
            self._child = tether(command, self._immediate_stop, stdout=log, stderr=log, **options)
        return self._child.process

    def _wait_until_ready(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            if process.poll() is not None or time.monotonic() > deadline:
                lines = self._log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
                raise ConfigError("\n".join([f"{self.name} did not start. Its log ends:", *lines]))
            time.sleep(_POLL_SECONDS)
