"""A `hitl` process, in the shape that pytest-celery's nodes expect of a container."""

import os
import signal as signals
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.waiting import wait_until


class Process:
    def __init__(self, name, arguments, folder, env, ready):
        """`ready(process)` says whether it is serving."""
        self.name = self.id = name
        self._command = [sys.executable, "-m", "hitl", *arguments]
        self._folder, self._env, self._ready = folder, env, ready
        self._log = folder / f"{name}.log"
        self._start()

    def _start(self):
        with self._log.open("ab") as log:
            self._log_offset = log.tell()
            self._popen = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def pid(self):
        return self._popen.pid

    @property
    def status(self):
        return "running" if self._popen.poll() is None else "exited"

    def logs(self):
        """Since it last started."""
        return self._log.read_bytes()[self._log_offset :].decode(errors="replace")

    def ready(self):
        def serving():
            assert self.status == "running", f"{self.name} exited:\n{self.logs()}"
            return self._ready(self)

        return wait_until(serving, timeout=120, what=f"{self.name} to start")

    def family(self):
        """The process and all its descendants."""
        with suppress(psutil.NoSuchProcess):
            if self.status == "running":
                root = psutil.Process(self.pid)
                return [root, *root.children(recursive=True)]
        return []

    def kill(self, signal="SIGKILL"):
        """Signals its process group, as a supervisor does."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signals.Signals[signal])
        if signal == "SIGKILL":
            self.wait()

    def wait(self, timeout=60):
        return self._popen.wait(timeout)

    def reload(self):
        self._popen.poll()

    def restart(self, timeout=None):
        self.teardown()
        self._start()

    def teardown(self):
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.wait()
