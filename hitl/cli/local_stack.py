"""A whole deployment on this machine: what `hitl demo` and `hitl dev` share.

JOINED: What the services need before they can start.

JOINED: `hitl web`, `hitl worker` and `hitl beat`, as children of this process.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from hitl.embedded.die_with_parent import spawn_child
from hitl.embedded.ports import LOOPBACK
from hitl.embedded.servers import run_postgres, run_redis
from hitl.errors import ConfigError
from hitl.jobs import Queue
from hitl.settings import Settings
from hitl.store import schema
from hitl.store.database import Database


@dataclass(frozen=True)
class LocalServers:
    database: Database
    env: dict[str, str]


@contextmanager
def embedded_servers(folder: Path | None = None) -> Iterator[LocalServers]:
    """Redis and a migrated PostgreSQL, whose data is kept in `folder` or else thrown away."""
    with (
        run_postgres(folder, durable=folder is not None) as sql,
        run_redis() as broker,
        closing(Database(sql.url, connections=1)) as database,
    ):
        schema.migrate(database)
        yield LocalServers(database, {"DATABASE_URL": sql.url, "REDIS_URL": broker.url})


def read_environment() -> tuple[Settings, dict[str, str]]:
    """With `.env` as it is now. Our own environment is put back, for it to be read afresh."""
    before = dict(os.environ)
    try:
        return Settings.load(), dict(os.environ)
    finally:
        os.environ.clear()
        os.environ.update(before)


def has_api_key(env: Mapping[str, str]) -> bool:
    return any(env.get(name, "").strip() for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"))


def with_local_model(env: Mapping[str, str], url: str) -> dict[str, str]:
    """Points the SDK at a Messages server of ours, which no proxy could reach."""
    direct = ",".join(filter(None, [LOOPBACK, env.get("no_proxy") or env.get("NO_PROXY")]))
    return {
        **env,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "none",
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


def interrupt_on_signals(*, only_once: bool) -> None:
    """Makes `kill`, or closing the terminal, clean up as Ctrl-C does.

    With `only_once`, a second signal cannot cut the cleaning up short.
    """
    heard = False

    def interrupt(number: int, frame: object) -> None:
        nonlocal heard
        if not (heard and only_once):
            heard = True
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` has its way.
            signal.signal(number, interrupt)


_START_SECONDS = 180
# Longer than a tool's default timeout.
_STOP_SECONDS = 30
_POLL_SECONDS = 0.05
_LAST_WORDS = 40


@dataclass(frozen=True)
class LogLine:
    """A log record's `fields`, or else the `text` that a tool or a library printed."""

    service: str
    text: str
    fields: dict[str, Any]


class ServiceProcess:
    def __init__(
        self, name: str, folder: Path, env: Mapping[str, str], listen: Callable[[LogLine], None]
    ) -> None:
        """Returns at once. `listen` is called on another thread."""
        self.name = name
        self._port = int(env["PORT"])
        self._ready_events = 0
        self._last_words: deque[str] = deque(maxlen=_LAST_WORDS)
        # Each slot for tools is three processes, and a laptop needs few.
        options = ["--concurrency", "2"] if name == "worker" else []
        self._child = spawn_child(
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

    def _read(self, listen: Callable[[LogLine], None]) -> None:
        assert self._child.process.stdout
        with self._child.process.stdout as output:
            for raw in output:
                text, fields = _split_log_line(raw.decode(errors="replace").rstrip())
                if text:
                    self._last_words.append(text)
                    listen(LogLine(self.name, text, {}))
                if fields:
                    self._ready_events += fields["event"] == f"{self.name}.ready"
                    listen(LogLine(self.name, "", fields))


class ServiceGroup:
    """Those that are running, by name."""

    def __init__(self, folder: Path, listen: Callable[[LogLine], None]) -> None:
        self._folder, self._listen = folder, listen
        self.running: dict[str, ServiceProcess] = {}

    def start(self, env: Mapping[str, str], *names: str) -> None:
        """Returns once they serve."""
        for name in names:
            self.running[name] = ServiceProcess(name, self._folder, env, self._listen)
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


def _split_log_line(line: str) -> tuple[str, dict[str, Any]]:
    """Its plain text and its log record. It has both if an app printed no end of line."""
    text, opening, rest = line.partition('{"')
    with suppress(ValueError, RecursionError):
        record = json.loads(opening + rest)
        if record.keys() >= {"event", "level", "timestamp"}:
            return text, record
    return line, {}
