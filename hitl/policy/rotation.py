"""Who is on call, from an iCalendar export. Fetching and caching it is the caller's job."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from hitl.errors import PolicyError

MAX_BYTES = 5 * 1024 * 1024
MAX_SHIFTS = 10_000

# Narrower than what an address may be, since here it has to be told from the prose around it.
_ADDRESS_IN_TEXT = re.compile(r"\w[\w.+'%-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")


class Shift(BaseModel, frozen=True):
    """One person on call, from `start` up to but not including `end`."""

    email: str
    start: datetime
    end: datetime


def on_call(shifts: Iterable[Shift], at: datetime) -> frozenset[str]:
    return frozenset(shift.email for shift in shifts if shift.start <= at < shift.end)


def read_shifts(calendar: bytes, start: datetime, end: datetime) -> list[Shift]:
    """The shifts that overlap the period, in UTC and in order."""
    if len(calendar) > MAX_BYTES:
        raise PolicyError("The on-call calendar is larger than the limit of 5 MiB.")
    try:
        shifts = _read(calendar.decode("utf-8-sig"), start, end)
    except UnicodeDecodeError as error:
        raise PolicyError("The on-call calendar is not UTF-8. Save it as UTF-8.") from error
    except Exception as error:  # The libraries raise many kinds on a malformed calendar.
        raise PolicyError(f"The on-call calendar cannot be read: {str(error)[:200]!r}") from error
    return sorted(shifts, key=lambda shift: (shift.start, shift.email, shift.end))


def _read(text: str, start: datetime, end: datetime) -> set[Shift]:
    import icalendar
    import recurring_ical_events

    calendar = icalendar.Calendar.from_ical(text.encode())
    zone = ZoneInfo(str(calendar.get("X-WR-TIMEZONE", "UTC")))
    return {
        Shift(email=email, start=_utc(event.start, zone), end=_utc(event.end, zone))
        for event in recurring_ical_events.of(calendar).between(start, end)
        for email in _people(event)
    }


def _people(event: Any) -> list[str]:
    for field in ("ATTENDEE", "SUMMARY", "DESCRIPTION"):
        if found := _ADDRESS_IN_TEXT.findall(str(event.get(field, ""))):
            return [address.casefold() for address in found]
    return []


def _utc(moment: date, zone: tzinfo) -> datetime:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
