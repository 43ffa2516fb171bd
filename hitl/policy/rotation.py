"""Reads who is on call from an iCalendar export. The caller fetches and caches the export.

Being on call lets a person approve, so an event that might not be a shift puts nobody on call.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from hitl.errors import PolicyError

MAX_BYTES = 5 * 1024 * 1024

_COMPONENTS = {"VCALENDAR", "VEVENT", "VTIMEZONE", "STANDARD", "DAYLIGHT"}
# These properties say who is on call, or when.
_PROPERTIES = {
    *("ATTENDEE", "SUMMARY", "DESCRIPTION", "STATUS", "X-MICROSOFT-CDO-BUSYSTATUS"),
    *("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXRULE", "EXDATE"),
    *("UID", "SEQUENCE", "RECURRENCE-ID"),
    *("X-WR-TIMEZONE", "TZID", "TZNAME", "TZOFFSETFROM", "TZOFFSETTO"),
}
_NOT_UTF8 = "\N{REPLACEMENT CHARACTER}"
# All-day events are placed in the calendar's time zone only after they have been selected.
_MARGIN = timedelta(days=1)

# This is narrower than a valid address, since it has to be told from the prose around it.
_ADDRESS = re.compile(r"\b\w[\w.+'%-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
_SHIFT_WORDS = "on ?call|shifts?|rotation|rota"
# These words have other meanings too, as in "Jury duty" and "Backup vendor demo".
_ROLE_WORDS = "(on )?duty|primary|secondary|backup|l[1-9]"
_SHIFT = re.compile(rf"\b({_SHIFT_WORDS})\b")
_SHIFT_OR_ROLE = re.compile(rf"\b({_SHIFT_WORDS}|{_ROLE_WORDS})\b")
_ABSENCE = re.compile(
    r"\b(out of (the )?office|ooo|oof|pto|vacation|on (leave|holiday)|sick|away|absent|unavailable"
    rf"|(not|no|off|isn t)( on)? (call|{_SHIFT_WORDS}|{_ROLE_WORDS})|cancell?ed)\b"
)
_MEETING = re.compile(r"\b(meeting|interview|training|retro)\b")
# A title may have several parts, as in PagerDuty's "On Call - Ana - Training cluster".
_PARTS = re.compile(r"\s[-\u2013\u2014]\s|[:(),/|]")
_FILLERS = re.compile(r"\b(and|week(end)?|day|night|\d+)\b")
# A schedule may well be named "Holiday on-call" or "Off-hours rotation".
_ABSENCE_UNLESS_SHIFT = re.compile(r"\b(holidays?|leave|off|out)\b")
# In "Covering the shift of cy@example.com", the address is that of whoever is not on call.
_SOMEONE_ELSES = re.compile(r"(?i)\b(cover(s|ing)|instead|replac\w+|swap\w*|was|for \S+@)\b")


class Shift(BaseModel, frozen=True):
    """Puts one person on call, from `start` up to but not including `end`."""

    email: str
    start: datetime
    end: datetime


def people_on_call(shifts: Iterable[Shift], at: datetime) -> frozenset[str]:
    return frozenset(shift.email for shift in shifts if shift.start <= at < shift.end)


def parse_shifts(calendar: bytes, start: datetime, end: datetime) -> list[Shift]:
    """Returns the calendar's shifts that overlap the period, in UTC and sorted by start."""
    try:
        shifts = set(_expand_shifts(_parse_calendar(calendar), start - _MARGIN, end + _MARGIN))
    except Exception as error:  # The libraries raise many kinds on a malformed calendar.
        cause = "".join(filter(str.isprintable, str(error)[:300])).rstrip(".")
        raise PolicyError(f"The on-call calendar cannot be read: {cause}.") from error
    return sorted(
        (shift for shift in shifts if max(start, shift.start) < min(end, shift.end)),
        key=lambda shift: (shift.start, shift.email, shift.end),
    )


def _parse_calendar(content: bytes) -> Any:
    import icalendar

    if len(content) > MAX_BYTES:
        raise ValueError("it is larger than the limit of 5 MiB")
    # Lines are unfolded before decoding, because a fold may split a character.
    text = (
        re.sub(rb"(?:\r\n?|\n)[ \t]", b"", content.strip()).decode("utf-8-sig", "replace").strip()
    )
    if text.startswith(_NOT_UTF8):
        raise ValueError("it is not UTF-8; save it as UTF-8")
    if not text:
        raise ValueError("it is empty")
    if not text[:15].upper().startswith("BEGIN:VCALENDAR"):
        raise ValueError("it does not start with BEGIN:VCALENDAR, and may be a sign-in page")
    body, *after = re.split(r"(?i)[\r\n]END:VCALENDAR", text, maxsplit=1)
    if not after:
        raise ValueError("it does not end with END:VCALENDAR, so it may have been cut short")
    if "BEGIN:VEVENT" in after[0].upper():
        raise ValueError("it has events after END:VCALENDAR; put them all in one calendar")
    lines = _relevant_lines(re.split(r"[\r\n]+", body))
    calendar = icalendar.Calendar.from_ical("\r\n".join([*lines, "END:VCALENDAR"]).encode())
    events = calendar.walk("VEVENT")
    for event in events:
        if problem := _event_problem(event):
            raise ValueError(f"event {str(event.get('SUMMARY', ''))[:60]!r} {problem}")
    if events and not any(_people_named_in(event) or _is_ruled_out(event) for event in events):
        raise ValueError(
            "no event has an email address as its attendee, title or description, and looks like "
            'a shift. Put "on call" in the title of each'
        )
    return calendar


def _relevant_lines(lines: list[str]) -> list[str]:
    """Returns only the lines that affect shifts, as one malformed line fails the whole parse."""
    kept: list[str] = []
    ignored_component, name = None, ""
    for line in filter(None, map(str.rstrip, lines)):
        # A line with no name is the rest of the one before, which should have been folded.
        named = re.match(r"\s*([A-Za-z0-9-]+)\s*[;:](.*)", line)
        name, value = (named[1].upper(), named[2].strip().upper()) if named else (name, "")
        if not named and (first := line.split()[0]) in _PROPERTIES:  # The colon is missing.
            name = first
        if ignored_component:
            if (name, value) == ("END", ignored_component):
                ignored_component, name = None, ""
            elif value == "VEVENT" and name in ("BEGIN", "END"):
                break
        elif name in ("BEGIN", "END"):
            if value in _COMPONENTS:
                kept.append(f"{name}:{value}")
            elif name == "BEGIN":
                ignored_component = value
        elif not named and kept[-1].upper().startswith(name) and name == "DESCRIPTION":
            kept[-1] += f" {line}"
        elif name in _PROPERTIES:
            if _NOT_UTF8 in line and name in ("ATTENDEE", "SUMMARY"):
                raise ValueError(f"it has a {name} line that is not UTF-8; save it as UTF-8")
            kept.append(line)
    if ignored_component:
        raise ValueError(f"a {ignored_component[:30]} has no END")
    return kept


def _event_problem(event: Any) -> str | None:
    """Describes a fault that the library ignores, but that could put the wrong person on call."""
    if event.errors:
        name, cause = event.errors[0]
        return f"has a bad {name or 'line'}: {cause}"
    if "DTSTART" not in event:
        return "has no DTSTART"
    for moment in _properties(event, "DTSTART") + _properties(event, "DTEND"):
        zone = moment.params.get("TZID")
        if zone and isinstance(moment.dt, datetime) and not moment.dt.tzinfo:
            return f"is in the unknown time zone {zone!r}"
    for rule in _properties(event, "RRULE"):
        # Expanding such a rule from its first occurrence could take hours.
        if {"SECONDLY", "MINUTELY"} & set(rule.get("FREQ", ())) or any(
            len(rule.get(part, ())) > 1 for part in ("BYMINUTE", "BYSECOND")
        ):
            return "repeats more often than hourly"
        if min(rule.get("INTERVAL", [1])) < 1:
            return "repeats with an INTERVAL below 1"
    return None


def _expand_shifts(calendar: Any, start: datetime, end: datetime) -> Iterator[Shift]:
    import recurring_ical_events

    zone = ZoneInfo(str(calendar.get("X-WR-TIMEZONE", "UTC")).strip())
    for event in recurring_ical_events.of(calendar).between(start, end):
        for email in _shift_owners(event):
            yield Shift(email=email, start=_utc(event.start, zone), end=_utc(event.end, zone))


def _utc(moment: date, zone: tzinfo) -> datetime:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)


def _shift_owners(event: Any) -> set[str]:
    """Returns the people whom an event puts on call, without those who declined."""
    if _is_ruled_out(event):
        return set()
    guests = _properties(event, "ATTENDEE")
    excused = _addresses(" ".join(guest for guest in guests if not _is_attending(guest)))
    return _people_named_in(event) - excused


def _people_named_in(event: Any) -> set[str]:
    """Returns the addresses in a shift's attendees, or else its title, or else its description."""
    title = str(event.get("SUMMARY", ""))
    if invited := [guest for guest in _properties(event, "ATTENDEE") if _is_required_person(guest)]:
        people = _addresses(" ".join(invited))
        names = {str(guest.params.get("CN", "")) for guest in invited}
        return people if _is_shift_title(title, people | names) else set()
    if people := _addresses(title):
        between = _words(" ".join(_ADDRESS.split(title)[1:-1]))
        is_list = set(_SHIFT_OR_ROLE.sub("", between).split()) <= {"and"}
        is_clear = is_list and not _SOMEONE_ELSES.search(title)
    else:
        people = _addresses(event.get("DESCRIPTION", ""))
        guests = (guest.params.get("ROLE") for guest in _properties(event, "ATTENDEE"))
        is_clear = len(people) == 1 and "OPT-PARTICIPANT" not in map(_upper, guests)
    return people if is_clear and _is_shift_title(title, people) else set()


def _is_ruled_out(event: Any) -> bool:
    """Returns whether an event is cancelled, or says that it is an absence or a meeting."""
    written = str(event.get("SUMMARY", ""))
    title, is_labelled = _words(written), _SHIFT.fullmatch(_words(written.partition(" - ")[0]))
    return bool(
        _upper(event.get("STATUS")) == "CANCELLED"
        or _upper(event.get("X-MICROSOFT-CDO-BUSYSTATUS")) == "OOF"
        or _ABSENCE.search(title)
        or (_MEETING.search(title) and not (is_labelled and written.count(" - ") >= 2))
        or (_ABSENCE_UNLESS_SHIFT.search(title) and not _SHIFT.search(title))
    )


def _properties(event: Any, name: str) -> list[Any]:
    values = event.get(name, [])
    return values if isinstance(values, list) else [values]


def _is_shift_title(title: str, people: set[str]) -> bool:
    """Returns whether a calendar event's title marks it as an on-call shift.

    It does if a word such as "on-call" begins or ends a part of the title: "Ana on-call" counts,
    and "Discuss on-call pay" does not. A title of only roles and people's names also counts.
    """
    names = set(_words(" ".join(person.partition("@")[0] for person in people)).split())

    def significant_words(text: str) -> str:
        words = _FILLERS.sub("", _words(text)).split()
        return " ".join(word for word in words if word not in names)

    at_an_end = rf"^({_SHIFT_WORDS})\b|\b({_SHIFT_WORDS})$"
    names_shift = any(re.search(at_an_end, significant_words(part)) for part in _PARTS.split(title))
    return names_shift or not _SHIFT_OR_ROLE.sub("", significant_words(title)).strip()


def _is_required_person(attendee: Any) -> bool:
    return (
        _upper(attendee.params.get("CUTYPE")) not in ("ROOM", "RESOURCE")
        and _upper(attendee.params.get("ROLE")) not in ("NON-PARTICIPANT", "OPT-PARTICIPANT")
        and any(not email.endswith(".calendar.google.com") for email in _addresses(attendee))
    )


def _is_attending(attendee: Any) -> bool:
    has_declined = _upper(attendee.params.get("PARTSTAT")) in ("DECLINED", "DELEGATED")
    return _is_required_person(attendee) and not has_declined


def _addresses(text: object) -> set[str]:
    return {address.casefold() for address in _ADDRESS.findall(str(text))}


def _words(text: str) -> str:
    """Returns the text in lower case, with single spaces and no addresses or punctuation."""
    return " ".join(re.findall(r"[^\W_]+", _ADDRESS.sub(" ", text).casefold()))


def _upper(value: object) -> str:
    return str(value).strip().upper()
