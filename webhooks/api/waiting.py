"""`?wait=`. A waiter holds a thread but no connection, and only some threads may wait."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from hitl import limits
from hitl.store.tx import Tx

from ..service import service

Status = TypeVar("Status")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25


def wait_for_news(
    read: Callable[[Tx], tuple[Status, object]],
    seconds: float,
    *,
    only_while: Status | None,
    passing: Collection[Status],
    final: Collection[Status],
) -> None:
    """Returns at the next status that is not `passing`, or at once if the status is `final`.

    `read` gives the status, and something that tells one pause from the next.
    """
    if not seconds:
        return
    deadline = time.monotonic() + min(seconds, limits.WAIT_SECONDS)
    first = _look(read)

    def is_news(state: tuple[Status, object]) -> bool:
        status = state[0]
        ends_the_wait = status != only_while if only_while else status in final
        return ends_the_wait or (status not in passing and state != first)

    if is_news(first) or not service().waiters.acquire(blocking=False):
        return
    try:
        pause = _FIRST_PAUSE
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            if is_news(_look(read)):
                return
    finally:
        service().waiters.release()


def _look(read: Callable[[Tx], tuple[Status, object]]) -> tuple[Status, object]:
    with service().engine.database.transaction() as tx:
        return read(tx)
