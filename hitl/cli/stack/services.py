"""`hitl web`, `hitl worker` and `hitl beat`, as children of this process."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from hitl.embedded.ports import LOOPBACK
from hitl.embedded.tether import tether
from hitl.errors import ConfigError
from hitl.jobs import Queue

_START_SECONDS = 180
# Longer than a tool's default timeout.
_STOP_SECONDS = 30
_POLL_SECONDS = 0.05
_LAST_WORDS = 40


@dataclass(frozen=True)
class Line:
    """A log record's `fields`, or else the `text` that a tool or a library printed."""

    service: str
    text: str
    fields: dict[str, Any]


class Service:
    def __init__(
        self, name: str, folder: Path, env: Mapping[str, str], listen: Callable[[Line], None]
    ) -> None:
        """Returns at once. `listen` is called on another thread."""
        self.name = name
        self._port = int(env["PORT"])
        self._ready_events = 0
        self._last_words: deque[str] = deque(maxlen=_LAST_WORDS)
        # Each slot for tools is three processes, and a laptop needs few.
        options = ["--concurrency", "2"] if name == "worker" else []
        self._child = tether(
            [sys.executable, "-P", "-u", "-m", "hitl", name, *options],
            signal.SIGKILL,
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.pid = self._child.process.pid
        self._reader = threading.Thread(target=self._read, args=[listen], daemon=True)
        self._reader.start()

    def check(self) -> None:
        """Raises if it has ended, with the last that it printed."""
        if (status := self._child.process.poll()) is not None:
            self._reader.join(1)
            words = "\n".join(self._last_words)
            raise ConfigError(f"`hitl {self.name}` ended with status {status}.\n{words}".rstrip())

    def is_ready(self) -> bool:
        self.check()
        if self.name != "web":
            return self._ready_events >= (len(Queue) if self.name == "worker" else 1)
        try:
            with closing(HTTPConnection(LOOPBACK, self._port, timeout=2)) as web:
                web.request("GET", "/readyz")
                return web.getresponse().status == HTTPStatus.OK
        except (OSError, HTTPException):
            return False

    def ask_to_stop(self) -> None:
        self._child.process.terminate()

    def wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.process.wait(seconds)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.process.wait()
        self._child.release()
        self._reader.join(2)  # The output ends when the last of its descendants does.

    def _read(self, listen: Callable[[Line], None]) -> None:
        assert self._child.process.stdout
        with self._child.process.stdout as output:
            for raw in output:
                text, fields = _take_apart(raw.decode(errors="replace").rstrip())
                if text:
                    self._last_words.append(text)
                    listen(Line(self.name, text, {}))
                if fields:
                    self._ready_events += fields["event"] == f"{self.name}.ready"
                    listen(Line(self.name, "", fields))


class Services:
    """Those that are running, by name."""

    def __init__(self, folder: Path, listen: Callable[[Line], None]) -> None:
        self._folder, self._listen = folder, listen
        self.running: dict[str, Service] = {}

    def start(self, env: Mapping[str, str], *names: str) -> None:
        """Returns once they serve."""
        for name in names:
            self.running[name] = Service(name, self._folder, env, self._listen)
        deadline = time.monotonic() + _START_SECONDS
        while names := tuple(name for name in names if not self.running[name].is_ready()):
            if time.monotonic() > deadline:
                raise ConfigError(f"`hitl {names[0]}` did not start in {_START_SECONDS} s.")
            time.sleep(_POLL_SECONDS)

    def check(self) -> None:
        for service in self.running.values():
            service.check()

    def stop(self, *names: str, patience: float = _STOP_SECONDS) -> None:
        """With no names, all. A running tool may finish, unless Ctrl-C cuts the wait short."""
        stopping = [self.running.pop(name) for name in names or list(self.running)]
        deadline = time.monotonic() + patience
        try:
            for service in stopping:
                service.ask_to_stop()
            for service in stopping:
                service.wait(max(deadline - time.monotonic(), 0))
        finally:
            for service in stopping:
                service.kill()


def _take_apart(line: str) -> tuple[str, dict[str, Any]]:
    """Its plain text and its log record. It has both if an app printed no end of line."""
    text, opening, rest = line.partition('{"')
    with suppress(ValueError, RecursionError):
        record = json.loads(opening + rest)
        if record.keys() >= {"event", "level", "timestamp"}:
            return text, record
    return line, {}
