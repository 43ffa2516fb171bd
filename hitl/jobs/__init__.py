"""Rows that say what work is due, and when. Redis only rings the bell for them."""

from hitl.jobs.crowds import LANES, Lane, crowding
from hitl.jobs.kinds import ADVANCING, Kind, Queue
from hitl.jobs.leases import (
    MAX_DELAYS,
    MAX_FAILURES,
    LeaseLost,
    Postponed,
    check,
    claim,
    extend,
    finish,
    mark_failed,
    postpone,
    release,
    renew,
    retry_later,
)
from hitl.jobs.queueing import (
    drop,
    drop_advancing,
    enqueue,
    enqueue_if,
    ensure,
    failed,
    ring_overdue,
    wake,
)

__all__ = [
    "ADVANCING",
    "LANES",
    "MAX_DELAYS",
    "MAX_FAILURES",
    "Kind",
    "Lane",
    "LeaseLost",
    "Postponed",
    "Queue",
    "check",
    "claim",
    "crowding",
    "drop",
    "drop_advancing",
    "enqueue",
    "enqueue_if",
    "ensure",
    "extend",
    "failed",
    "finish",
    "mark_failed",
    "postpone",
    "release",
    "renew",
    "retry_later",
    "ring_overdue",
    "wake",
]
