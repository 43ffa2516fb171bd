"""Turning a request's timers into moments."""

from dataclasses import dataclass
from datetime import UTC, datetime

from hitl.policy.calendar import Calendar
from hitl.policy.verdicts import Timers


@dataclass(frozen=True)
class Schedule:
    """In UTC. A stage is None when it would not come before the later ones."""

    remind_at: datetime | None
    escalate_at: datetime | None
    expires_at: datetime | None


def plan(
    timers: Timers, now: datetime, calendar: Calendar | None, *, expires: bool, escalates: bool
) -> Schedule:
    now = now.astimezone(UTC)
    remind = now + timers.remind_after
    escalate = now + timers.escalate_after
    expiry = now + timers.expire_after if expires else None
    if calendar:
        expiry = expiry and calendar.deadline(expiry)
        put_off = calendar.next_working(remind) - remind
        remind += put_off
        # After a night, reviewers keep their time between the reminder and the escalation,
        # unless that would leave no time to escalate at all.
        patient = calendar.next_working(escalate + put_off)
        keeps_gap = timers.remind_after < timers.escalate_after and _before(patient, expiry)
        escalate = patient if keeps_gap else calendar.next_working(escalate)
    escalate_at = _before(escalate, expiry) if escalates else None
    return Schedule(_before(remind, escalate_at or expiry), escalate_at, expiry)


def _before(moment: datetime, limit: datetime | None) -> datetime | None:
    return moment if limit is None or moment < limit else None
