"""`?wait=`. A waiter holds a thread but no connection, and only some threads may wait."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from hitl import limits
from hitl.store.database import Tx

from ..service import service

Status = TypeVar("Status")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25


def wait_for_news(
    read: Callable[[Tx], Status],
    seconds: float,
    *,
    only_while: Status | None,
    passing: Collection[Status],
    final: Collection[Status],
) -> None:
    """Returns at the next status that is not `passing`, or at once if the status is `final`."""
    if not seconds:
        return
    deadline = time.monotonic() + min(seconds, limits.WAIT_SECONDS)
    status = _look(read)
    dull = {only_while} if only_while else {*passing, status} - {*final}
    if status not in dull or not service().waiters.acquire(blocking=False):
        return
    try:
        pause = _FIRST_PAUSE
        while status in dull and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            status = _look(read)
    finally:
        service().waiters.release()


def _look(read: Callable[[Tx], Status]) -> Status:
    with service().engine.database.transaction() as tx:
        return read(tx)
