"""Waits longer than one request may, and through a restart of the server."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from hitl import limits
from hitl.client._wire import Wire, may_pass
from hitl.errors import HitlError
from hitl.schemas.resources import Call, Workflow

Thing = TypeVar("Thing", Call, Workflow)

# A server with no room for another waiter answers at once.
_SHORTEST_ROUND = 1
_LONGEST_OUTAGE = 60


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0, self._at - time.monotonic())


async def wait_while(
    wire: Wire, read: Callable[[float], Awaitable[Thing]], status: str, deadline: Deadline
) -> Thing:
    """Reads until the status is another, or time is up. `read` takes the seconds to wait."""
    outage = None
    while True:
        this_round = Deadline(_SHORTEST_ROUND)
        try:
            thing = await read(min(deadline.left, limits.WAIT_SECONDS))
        except HitlError as error:
            outage = outage or Deadline(_LONGEST_OUTAGE)
            if not (may_pass(error) and deadline.left and outage.left):
                raise
            this_round = Deadline(getattr(error, "retry_after", None) or _SHORTEST_ROUND)
        else:
            outage = None
            if thing.status != status or not deadline.left:
                return thing
        await wire.pause(min(this_round.left, deadline.left))
