"""Calls functions after a short delay, on one thread that lives only while any are waiting."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable

from hitl.errors import HitlError
from hitl.logs import log


class TimerThread:
    """An in-memory timer. A crash loses its actions, so use it only for work the sweep repeats."""

    def __init__(self) -> None:
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._running = False

    @property
    def pending(self) -> int:
        """The number of actions that have not been called yet."""
        return len(self._due)

    def set(self, seconds: float, action: Callable[[], object]) -> None:
        """Calls `action` after `seconds`. An error that it raises is only logged."""
        with self._changed:
            heapq.heappush(self._due, (time.monotonic() + seconds, next(self._order), action))
            self._changed.notify()
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="timer", daemon=True).start()

    def _run(self) -> None:
        while action := self._wait_for_next():
            try:
                action()
            except Exception as error:
                unexpected = not isinstance(error, HitlError) and error
                log.warning("delayed_action.failed", error=str(error), exc_info=unexpected)

    def _wait_for_next(self) -> Callable[[], object] | None:
        with self._changed:
            while self._due:
                if (left := self._due[0][0] - time.monotonic()) <= 0:
                    return heapq.heappop(self._due)[2]
                self._changed.wait(left)
            self._running = False
            return None
