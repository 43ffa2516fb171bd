"""What routes take after the `?`.

JOINED: `?wait=`. A waiter holds a thread but no connection, and only some threads may wait.
"""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from pydantic import BaseModel, Field

from hitl import limits
from hitl.schemas.enums import ApprovalStatus, CallStatus, WorkflowStatus
from hitl.store.transaction import Tx
from hitl.views import PageRequest, access

from ..service import service
from .auth import caller


class Paged(BaseModel):
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,18}$", description="The `next` value of the previous page."
    )
    limit: int = Field(
        50, ge=1, le=limits.PAGE_ITEMS, description="The most items to return in one page."
    )

    @property
    def window(self) -> PageRequest:
        """Every list is read through this, so none holds a row that the token may not see."""
        visible = partial(access.visible, service().engine.policies, caller())
        return PageRequest(int(self.cursor) if self.cursor else None, self.limit, visible)


class WorkflowFilter(Paged):
    status: WorkflowStatus | None = Field(
        None, description="Lists only the items with this status."
    )


class WorkflowListFilter(WorkflowFilter):
    forked_from: str | None = Field(None, description="Lists only the forks of this workflow.")


class CallFilter(Paged):
    status: CallStatus | None = Field(None, description="Lists only the items with this status.")
    workflow_id: str | None = Field(
        None, description="Lists only the items that belong to this workflow."
    )
    tool_use_id: str | None = Field(
        None, description="Lists only the calls with this `tool_use_id`."
    )


class ApprovalFilter(Paged):
    status: ApprovalStatus | None = Field(
        None, description="Lists only the items with this status."
    )
    mine: bool = Field(
        False,
        description="Lists only the pending approvals that the token's reviewer may vote on and "
        "has not voted on. With another `status`, it lists those that the reviewer could have "
        "voted on.",
    )


class AuditFilter(Paged):
    workflow_id: str | None = Field(
        None, description="Lists only the items that belong to this workflow."
    )
    call_id: str | None = Field(
        None, description="Lists every event of this call, including the events of its approvals."
    )
    approval_id: str | None = Field(None, description="Lists only the events of this approval.")


class Wait(BaseModel):
    wait: float = Field(
        0,
        ge=0,
        allow_inf_nan=False,
        description="How many seconds to wait for the workflow or call to pause or end. The "
        f"server waits {limits.WAIT_SECONDS} seconds at most.",
    )


class WorkflowWait(Wait):
    while_: WorkflowStatus | None = Field(
        None,
        alias="while",
        description="With `wait`, the request waits only while the workflow or call has this "
        "status.",
    )


class CallWait(Wait):
    while_: CallStatus | None = Field(
        None,
        alias="while",
        description="With `wait`, the request waits only while the workflow or call has this "
        "status.",
    )


Status = TypeVar("Status")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25


def wait_for_change(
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
