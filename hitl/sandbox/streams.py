"""Feeds and drains a sandbox's first process, in bounded time and memory."""

import os
import selectors
import subprocess
import time
from contextlib import suppress

from hitl import limits
from hitl.sandbox.bounds import Bounds
from hitl.sandbox.entry import Entry

_CHUNK = 1 << 16
_COMPLAINT_BYTES = 2000
_COLLECTING_SECONDS = 5


class Kept:
    """The start of a stream."""

    def __init__(self, most: int) -> None:
        self.content = bytearray()
        self.is_cut = False
        self._most = most

    def add(self, chunk: bytes) -> None:
        room = self._most - len(self.content)
        self.content += chunk[:room]
        self.is_cut |= len(chunk) > room

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


class _Divided:
    """A stream, before and after the first mark in it."""

    def __init__(self, mark: bytes, before: Kept, after: Kept) -> None:
        self.is_past_mark = False
        self._mark, self._before, self._after = mark, before, after
        self._undecided = b""

    def receive(self, pipe: int) -> bool:
        """Whether there may be more."""
        self.add(chunk := os.read(pipe, _CHUNK))
        return bool(chunk)

    def add(self, chunk: bytes) -> None:
        if self.is_past_mark:
            self._after.add(chunk)
            return
        before, mark, after = (self._undecided + chunk).partition(self._mark)
        self.is_past_mark = bool(mark)
        certain = len(before) if mark else max(len(before) - len(self._mark), 0)
        self._before.add(before[:certain])
        self._undecided = before[certain:]
        self._after.add(after)

    def end(self) -> None:
        self._before.add(self._undecided)


class Exchange:
    def __init__(self, bounds: Bounds, entry: Entry, seconds_to_start: float) -> None:
        self.stdout = Kept(limits.SANDBOX_STREAM_BYTES)
        self.stderr = Kept(limits.SANDBOX_STREAM_BYTES)
        self.complaints = Kept(_COMPLAINT_BYTES)
        self.report = Kept(entry.most_bytes)
        self.started = False
        """If not, the program certainly did not run."""
        self._timeout = bounds.timeout
        self._unsent = memoryview(entry.stdin)
        self._out = _Divided(entry.mark, self.stdout, self.report)
        self._err = _Divided(entry.mark, self.complaints, self.stderr)
        self._deadline = time.monotonic() + seconds_to_start

    def carry_out(self, process: subprocess.Popen[bytes]) -> int | None:
        """Its exit status, or None if it is out of time and has yet to be killed."""
        assert process.stdin
        assert process.stdout
        assert process.stderr
        stdin = process.stdin.fileno()
        os.set_blocking(stdin, False)
        with selectors.DefaultSelector() as selector:
            selector.register(stdin, selectors.EVENT_WRITE, self._send)
            selector.register(process.stdout, selectors.EVENT_READ, self._out.receive)
            selector.register(process.stderr, selectors.EVENT_READ, self._err.receive)
            while selector.get_map() and (left := self._seconds_left()) > 0:
                for key, _ in selector.select(left):
                    if not key.data(key.fd):
                        selector.unregister(key.fd)
                if self._err.is_past_mark and not self.started:
                    self._let_it_start(stdin)
        self._out.end()
        self._err.end()
        return _status(process, self._seconds_left())

    def _seconds_left(self) -> float:
        """A program that ended in time is not failed for how long its outputs take."""
        return self._deadline + _COLLECTING_SECONDS * self._out.is_past_mark - time.monotonic()

    def _let_it_start(self, stdin: int) -> None:
        self.started = True
        self._deadline = time.monotonic() + self._timeout
        with suppress(BrokenPipeError):
            os.write(stdin, b"\n")

    def _send(self, stdin: int) -> bool:
        with suppress(BrokenPipeError):
            self._unsent = self._unsent[os.write(stdin, self._unsent[:_CHUNK]) :]
            return bool(self._unsent)
        return False


def _status(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Leaves it unreaped, for the janitor's sake."""
    deadline = time.monotonic() + seconds
    while not (ended := os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.0005)
    return ended.si_status if ended.si_code == os.CLD_EXITED else 128 + ended.si_status
