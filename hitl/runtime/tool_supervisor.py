"""The two processes behind a tools slot.

    worker ⇄ warden ⇄ runner

The runner serves call after call, so that none pays for a fork. The warden runs no user code: it
kills the runner, and all that it started, when a call leaves no result or the worker dies. It
keeps time by itself, so a frozen worker does not let a tool run on.

JOINED: Runs tools in a process that can be killed.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from multiprocessing.connection import Connection, Pipe, wait

import psutil

from hitl.app import App
from hitl.engine.outcomes import NoResult, Outcome, Run
from hitl.runtime.tool_runner import execute, not_started, seconds_left, too_late
from hitl.sandbox.cleanup import is_cleanup_process

Setup = Callable[[], Context]
"""Prepares a new runner's process, and returns the context variables that its tools see."""

_PR_SET_CHILD_SUBREAPER = 36


def start(app: App, setup: Setup) -> tuple[int, Connection]:
    """The warden's process id, and a pipe that answers each `Run` with an `Outcome`.

    After a `NoResult` the warden is gone.
    """
    return _fork(lambda worker: _watch(app, setup, worker))


def kill_descendants(pid: int) -> None:
    """But for a sandbox's janitor, which their death sets to work."""
    killed: set[psutil.Process] = set()
    with suppress(psutil.NoSuchProcess):
        # One may fork between the listing and its death.
        while living := set(psutil.Process(pid).children(recursive=True)) - killed:
            for process in living:
                with suppress(psutil.Error):
                    if not is_cleanup_process(process):
                        process.kill()
            killed |= living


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


def _watch(app: App, setup: Setup, worker: Connection) -> None:
    os.setsid()
    if sys.platform == "linux":  # What a tool detaches from itself then stays our descendant.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Heroku and systemd send TERM to every process, and an orderly stop lets the tool finish.
    # Unlike SIG_IGN, a handler is not passed on to the programs that a tool runs.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, frame: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    pid, runner = _fork(lambda warden: setup().run(_serve, app, warden, worker))
    try:
        while wait([worker, runner]) == [worker]:
            outcome = _supervise(worker.recv(), worker, runner, pid)
            worker.send(outcome)
            if isinstance(outcome, NoResult):
                return
            _reap_orphans(pid)
    finally:
        kill_descendants(os.getpid())
        os.killpg(0, signal.SIGKILL)  # Elsewhere than on Linux, orphans are found only so.


def _supervise(run: Run, worker: Connection, runner: Connection, pid: int) -> Outcome:
    outcome: Outcome | None = None
    with suppress(EOFError, OSError):
        runner.send(run)
        if runner in wait([worker, runner], seconds_left(run)):
            outcome = runner.recv()
    if outcome and not isinstance(outcome, NoResult):
        return outcome
    # After an exception too: a thread, task or program that it left might yet have the effect.
    os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    kill_descendants(os.getpid())
    return outcome or NoResult(_cause(run, code))


def _cause(run: Run, code: int) -> str:
    if not seconds_left(run):
        return f"It was killed at its timeout of {run.timeout:g} s."
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    return f"Its process {how} before it reported a result."


def _reap_orphans(runner: int) -> None:
    if sys.platform == "linux":
        peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while (ended := os.waitid(os.P_ALL, 0, peek)) and ended.si_pid != runner:
            os.waitpid(ended.si_pid, 0)


def _serve(app: App, warden: Connection, worker: Connection) -> None:
    def in_a_tools_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        warden.close()  # Or the warden would not notice our death, and a copy of us could answer.

    worker.close()
    os.register_at_fork(after_in_child=in_a_tools_child)
    multiprocessing.current_process().daemon = False  # Or a tool could not use multiprocessing.
    while True:
        run = warden.recv()
        # When a whole machine wakes from a freeze, this ends the tool before it can take a step.
        signal.setitimer(signal.ITIMER_REAL, seconds_left(run))
        outcome = execute(app, run)
        signal.setitimer(signal.ITIMER_REAL, 0)
        _flush()
        warden.send(outcome)


def _flush() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()


# How long past a deadline the worker waits for the warden before it does the killing itself.
_WARDEN_SECONDS = 2.0


class IsolatedRunner:
    def __init__(self, app: App, setup: Setup = copy_context) -> None:
        self._app, self._setup = app, setup
        self._pid, self._warden = start(app, setup)

    def __call__(self, run: Run) -> Outcome:
        if self._warden.closed or self._warden.poll():  # It never began, or ended while idle.
            try:
                self._restart()
            except OSError as error:
                return not_started(run, f"No process could be started for it: {error}")
        if not seconds_left(run):
            return too_late(run)
        outcome: Outcome = NoResult("Its process was lost before it reported a result.")
        with suppress(EOFError, OSError):
            self._warden.send(run)
            if self._warden.poll(seconds_left(run) + _WARDEN_SECONDS):
                outcome = self._warden.recv()
        if isinstance(outcome, NoResult):
            with suppress(OSError):  # The next call tries again.
                self._restart()
        return outcome

    def close(self) -> None:
        if self._warden.closed:
            return
        kill_descendants(self._pid)
        for kill in (os.kill, os.killpg):  # A new warden has no group yet.
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        self._warden.close()
        os.waitpid(self._pid, 0)

    def _restart(self) -> None:
        self.close()
        self._pid, self._warden = start(self._app, self._setup)
