"""Who is on call, from an iCalendar export. Fetching and caching it is the caller's job."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from hitl.errors import PolicyError

MAX_BYTES = 5 * 1024 * 1024

# Narrower than what an address may be, since here it has to be told from the prose around it.
_ADDRESS_IN_TEXT = re.compile(r"\b\w[\w.+'%-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
# All-day events are placed in the calendar's time zone only after they have been selected.
_MARGIN = timedelta(days=1)


class Shift(BaseModel, frozen=True):
    """One person on call, from `start` up to but not including `end`."""

    email: str
    start: datetime
    end: datetime


def on_call(shifts: Iterable[Shift], at: datetime) -> frozenset[str]:
    return frozenset(shift.email for shift in shifts if shift.start <= at < shift.end)


def read_shifts(calendar: bytes, start: datetime, end: datetime) -> list[Shift]:
    """The shifts that overlap the period, in UTC and in order."""
    try:
        shifts = set(_shifts(_parse(calendar), start - _MARGIN, end + _MARGIN))
    except Exception as error:  # The libraries raise many kinds on a malformed calendar.
        cause = "".join(filter(str.isprintable, str(error)[:300])).rstrip(".")
        raise PolicyError(f"The on-call calendar cannot be read: {cause}.") from error
    return sorted(
        (shift for shift in shifts if max(start, shift.start) < min(end, shift.end)),
        key=lambda shift: (shift.start, shift.email, shift.end),
    )


def _parse(content: bytes) -> Any:
    import icalendar

    if len(content) > MAX_BYTES:
        raise ValueError("it is larger than the limit of 5 MiB")
    try:
        text = content.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; save it as UTF-8") from None
    if not text:
        raise ValueError("it is empty")
    if not text[:15].upper().startswith("BEGIN:VCALENDAR"):
        raise ValueError("it does not start with BEGIN:VCALENDAR, and may be a sign-in page")
    if not text[-13:].upper().endswith("END:VCALENDAR"):
        raise ValueError("it does not end with END:VCALENDAR, so it may have been cut short")
    # Unfolded first, since a space before a fold is part of the value.
    lines = re.split(r"[\r\n]+", re.sub(r"(?:\r\n?|\n)[ \t]", "", text))
    calendar = icalendar.Calendar.from_ical("\r\n".join(map(str.rstrip, lines)).encode())
    events = calendar.walk("VEVENT")
    for event in events:
        if problem := _problem(event):
            raise ValueError(f"event {str(event.get('SUMMARY', ''))[:60]!r} {problem}")
    if events and not any(_people(event) or "ATTENDEE" in event for event in events):
        raise ValueError("no event has an email address as its attendee, title or description")
    return calendar


def _problem(event: Any) -> str | None:
    """The library passes over these, which would put the wrong person on call."""
    if event.errors:
        name, cause = event.errors[0]
        return f"has a bad {name or 'line'}: {cause}"
    if "DTSTART" not in event:
        return "has no DTSTART"
    for moment in _each(event, "DTSTART") + _each(event, "DTEND"):
        zone = moment.params.get("TZID")
        if zone and isinstance(moment.dt, datetime) and not moment.dt.tzinfo:
            return f"is in the unknown time zone {zone!r}"
    for rule in _each(event, "RRULE"):
        # Expanding such a rule from its first occurrence could take hours.
        if {"SECONDLY", "MINUTELY"} & set(rule.get("FREQ", ())) or any(
            len(rule.get(part, ())) > 1 for part in ("BYMINUTE", "BYSECOND")
        ):
            return "repeats more often than hourly"
        if min(rule.get("INTERVAL", [1])) < 1:
            return "repeats with an INTERVAL below 1"
    return None


def _shifts(calendar: Any, start: datetime, end: datetime) -> Iterator[Shift]:
    import recurring_ical_events

    zone = ZoneInfo(str(calendar.get("X-WR-TIMEZONE", "UTC")).strip())
    for event in recurring_ical_events.of(calendar).between(start, end):
        if _word(event.get("STATUS")) != "CANCELLED":
            for email in _people(event):
                yield Shift(email=email, start=_utc(event.start, zone), end=_utc(event.end, zone))


def _people(event: Any) -> set[str]:
    attendees = [each for each in _each(event, "ATTENDEE") if _is_person(each)]
    if attendees:
        accepted = (each for each in attendees if _word(each.params.get("PARTSTAT")) != "DECLINED")
        return _addresses(" ".join(accepted))
    if titled := _addresses(event.get("SUMMARY", "")):
        return titled
    # With several addresses in a description, there is no telling whose shift it is.
    described = _addresses(event.get("DESCRIPTION", ""))
    return described if len(described) == 1 else set()


def _is_person(attendee: Any) -> bool:
    return (
        _word(attendee.params.get("CUTYPE")) not in ("ROOM", "RESOURCE")
        and _word(attendee.params.get("ROLE")) != "NON-PARTICIPANT"
        and any(not each.endswith(".calendar.google.com") for each in _addresses(attendee))
    )


def _addresses(text: object) -> set[str]:
    return {address.casefold() for address in _ADDRESS_IN_TEXT.findall(str(text))}


def _each(event: Any, name: str) -> list[Any]:
    values = event.get(name, [])
    return values if isinstance(values, list) else [values]


def _word(value: object) -> str:
    return str(value).strip().upper()


def _utc(moment: date, zone: tzinfo) -> datetime:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
