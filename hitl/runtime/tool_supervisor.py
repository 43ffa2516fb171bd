"""Runs tools in a process that can be killed. Each slot of the `tools` queue has two children.

    worker ⇄ supervisor ⇄ runner

The runner serves call after call, so that no call waits for a fork. The supervisor runs no user
code. It kills the runner, and all that the runner started, when a call leaves no result or the
worker dies. It keeps its own time, so a frozen worker does not let a tool run past its deadline.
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
# The worker waits this long past a deadline for the supervisor, and then kills the tool itself.
_SUPERVISOR_SECONDS = 2.0


class IsolatedRunner:
    """A `Runner` that sends each run to a supervisor, and starts a new one after a lost result."""

    def __init__(self, app: App, setup: Setup = copy_context) -> None:
        self._app, self._setup = app, setup
        self._pid, self._supervisor = _start_supervisor(app, setup)

    def __call__(self, run: Run) -> Outcome:
        if self._supervisor.closed or self._supervisor.poll():  # It failed to start, or died.
            try:
                self._restart()
            except OSError as error:
                return not_started(run, f"No process could be started for it: {error}")
        if not seconds_left(run):
            return too_late(run)
        outcome: Outcome = NoResult("Its process was lost before it reported a result.")
        with suppress(EOFError, OSError):
            self._supervisor.send(run)
            if self._supervisor.poll(seconds_left(run) + _SUPERVISOR_SECONDS):
                outcome = self._supervisor.recv()
        if isinstance(outcome, NoResult):
            with suppress(OSError):  # The next call tries again.
                self._restart()
        return outcome

    def close(self) -> None:
        if self._supervisor.closed:
            return
        kill_descendants(self._pid)
        for kill in (os.kill, os.killpg):  # A new supervisor has no group yet.
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        self._supervisor.close()
        os.waitpid(self._pid, 0)

    def _restart(self) -> None:
        self.close()
        self._pid, self._supervisor = _start_supervisor(self._app, self._setup)


def _start_supervisor(app: App, setup: Setup) -> tuple[int, Connection]:
    """Forks a supervisor, and returns its id and a pipe that answers each `Run` with an `Outcome`.

    The supervisor exits after it has sent a `NoResult`.
    """
    return _fork(lambda worker: _supervisor_main(app, setup, worker))


def kill_descendants(pid: int) -> None:
    """Kills a process's descendants, except the process that cleans up after a sandbox."""
    killed: set[psutil.Process] = set()
    with suppress(psutil.NoSuchProcess):
        # A descendant may fork after it is listed and before it is killed.
        while living := set(psutil.Process(pid).children(recursive=True)) - killed:
            for process in living:
                with suppress(psutil.Error):
                    if not is_cleanup_process(process):
                        process.kill()
            killed |= living


def _fork(main: Callable[[Connection], None]) -> tuple[int, Connection]:
    parent_end, child_end = Pipe()
    _flush()
    if pid := os.fork():
        child_end.close()
        return pid, parent_end
    try:
        parent_end.close()
        main(child_end)
    finally:
        os._exit(0)


def _supervisor_main(app: App, setup: Setup, worker: Connection) -> None:
    os.setsid()
    if sys.platform == "linux":  # This keeps a process that a tool detaches as a descendant.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Heroku and systemd send TERM to every process, and an orderly stop lets the tool finish.
    # Unlike SIG_IGN, a handler is not passed on to the programs that a tool runs.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, frame: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    pid, runner = _fork(lambda supervisor: setup().run(_runner_main, app, supervisor, worker))
    try:
        while wait([worker, runner]) == [worker]:
            outcome = _supervise(worker.recv(), worker, runner, pid)
            worker.send(outcome)
            if isinstance(outcome, NoResult):
                return
            _reap_orphans(pid)
    finally:
        kill_descendants(os.getpid())
        os.killpg(0, signal.SIGKILL)  # Except on Linux, only this reaches orphaned processes.


def _supervise(run: Run, worker: Connection, runner: Connection, pid: int) -> Outcome:
    outcome: Outcome | None = None
    with suppress(EOFError, OSError):
        runner.send(run)
        if runner in wait([worker, runner], seconds_left(run)):
            outcome = runner.recv()
    if outcome and not isinstance(outcome, NoResult):
        return outcome
    # A tool that raised is killed too, since a thread or program that it left might still act.
    os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    kill_descendants(os.getpid())
    return outcome or NoResult(_describe_exit(run, code))


def _describe_exit(run: Run, code: int) -> str:
    if not seconds_left(run):
        return f"It was killed at its timeout of {run.timeout:g} s."
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    return f"Its process {how} before it reported a result."


def _reap_orphans(runner: int) -> None:
    if sys.platform == "linux":
        peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while (ended := os.waitid(os.P_ALL, 0, peek)) and ended.si_pid != runner:
            os.waitpid(ended.si_pid, 0)


def _runner_main(app: App, supervisor: Connection, worker: Connection) -> None:
    def in_a_tools_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # An open pipe would hide the runner's death, and let this copy answer in its place.
        supervisor.close()

    worker.close()
    os.register_at_fork(after_in_child=in_a_tools_child)
    multiprocessing.current_process().daemon = False  # A daemon cannot use multiprocessing.
    while True:
        run = supervisor.recv()
        # When a whole machine wakes from a freeze, this ends the tool before it can take a step.
        signal.setitimer(signal.ITIMER_REAL, seconds_left(run))
        outcome = execute(app, run)
        signal.setitimer(signal.ITIMER_REAL, 0)
        _flush()
        supervisor.send(outcome)


def _flush() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
