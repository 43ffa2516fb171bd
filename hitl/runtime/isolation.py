"""Runs tools in a process that can be killed.

    worker ⇄ warden ⇄ runner

The runner serves call after call, so that none pays for a fork. The warden runs no user code: it
kills the runner, and all that it started, at a call's deadline or when the worker dies. It keeps
time by itself, so a frozen worker does not let a tool run on.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait

import psutil

from hitl.app import App
from hitl.engine.launch import Run
from hitl.engine.outcomes import NoResult, Outcome
from hitl.runtime.execution import execute

# How long past a deadline the worker waits for the warden before it does the killing itself.
_WARDEN_SECONDS = 2.0


class IsolatedRunner:
    def __init__(self, app: App) -> None:
        self._app = app
        self._start()

    def __call__(self, run: Run) -> Outcome:
        if self._warden.poll():  # It ended while it was idle.
            self._restart()
        outcome: Outcome = NoResult("Its process was lost before it reported a result.")
        reusable = False
        with suppress(EOFError, OSError):
            self._warden.send(run)
            if self._warden.poll(_left(run) + _WARDEN_SECONDS):
                outcome, reusable = self._warden.recv()
        if not reusable:
            self._restart()
        return outcome

    def close(self) -> None:
        _kill_descendants(self._pid)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        self._warden.close()
        os.waitpid(self._pid, 0)

    def _start(self) -> None:
        self._pid, self._warden = _fork(lambda worker: _watch(self._app, worker))

    def _restart(self) -> None:
        self.close()
        self._start()


def _fork(main: Callable[[Connection], None]) -> tuple[int, Connection]:
    ours, theirs = Pipe()
    _flush()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        ours.close()
        main(theirs)
    finally:
        os._exit(0)


def _watch(app: App, worker: Connection) -> None:
    os.setsid()
    # Heroku and systemd send TERM to every process, and an orderly stop lets the tool finish.
    # Unlike SIG_IGN, a handler is not passed on to the programs that a tool runs.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    pid, runner = _fork(lambda warden: _serve(app, warden, worker))
    try:
        while wait([worker, runner]) == [worker]:
            run = worker.recv()
            runner.send(run)
            try:
                if runner not in wait([worker, runner], _left(run)):
                    raise TimeoutError
                worker.send((runner.recv(), True))
            except (TimeoutError, EOFError) as error:
                _kill_descendants(os.getpid())
                worker.send((NoResult(_cause(run, error, pid)), False))
                return
    finally:
        _kill_descendants(os.getpid())
        os.killpg(0, signal.SIGKILL)  # Orphans are still in our group.


def _serve(app: App, warden: Connection, worker: Connection) -> None:
    worker.close()
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    pid = os.getpid()
    while True:
        outcome = execute(app, warden.recv())
        _flush()
        if os.getpid() != pid:  # The tool forked, and this is the copy.
            return
        warden.send(outcome)


def _cause(run: Run, error: Exception, pid: int) -> str:
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if isinstance(error, TimeoutError):
        return f"It was killed at its timeout of {run.timeout:g} s."
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    return f"Its process {how} before it reported a result."


def _kill_descendants(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def _left(run: Run) -> float:
    return max(run.deadline - time.monotonic(), 0)


def _flush() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
