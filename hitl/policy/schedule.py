"""Works out the times of a request's reminder, escalation and expiry, within working hours.

Wall-clock times become UTC before any comparison, so clock changes are safe.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import count
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from hitl.policy.field_types import Name
from hitl.policy.toml_parser import TomlTable
from hitl.policy.verdicts import Timers
from hitl.text import suggest

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = r"(\d\d?):([0-5]\d)"
_HOUR = timedelta(hours=1)
_MORNING_DEADLINE = 10 * _HOUR


@cache
def _zones() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones() - {"localtime"}}


def _parse_zone(name: str) -> str:
    if zone := _zones().get(name.casefold().replace(" ", "_")):
        return zone
    hint = suggest(name, _zones().values())
    if not hint.endswith("?"):
        hint = "use a name such as 'Europe/Berlin'"
    raise ValueError(f"unknown time zone {name!r}; {hint}")


def _parse_weekday(value: object) -> int:
    typed = str(value).strip().lower()
    for number, day in enumerate(_DAYS):
        if len(typed) >= 3 and day.startswith(typed):
            return number
    raise ValueError(f"{value!r} is not one day; list each, as in ['mon', 'tue']")


def _parse_hours(value: object) -> tuple[timedelta, timedelta]:
    if not (found := re.fullmatch(rf"{_CLOCK}\s*[-\u2013]\s*{_CLOCK}", str(value).strip())):
        raise ValueError(f"{value!r} is not a range on the 24-hour clock, such as '09:00-17:00'")
    opens, closes = (timedelta(hours=int(found[n]), minutes=int(found[n + 1])) for n in (1, 3))
    if not opens < closes <= 24 * _HOUR:
        raise ValueError("must end after it starts and by 24:00, on the 24-hour clock")
    return opens, closes


def _parse_date(value: object) -> date:
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError(f"{str(value)!r} is not a date written as 2027-12-24") from None


@cache
def _public_holidays(region: str, year: int) -> frozenset[date]:
    import holidays

    country, _, subdivision = region.partition("-")
    return frozenset(holidays.country_holidays(country, subdiv=subdivision or None, years=year))


def _parse_region(code: str) -> str:
    import holidays

    country, _, subdivision = (part.strip() for part in code.upper().partition("-"))
    subdivisions = holidays.list_supported_countries().get(country)
    if subdivisions is None:
        raise ValueError(f"unknown country {country!r}; use an ISO code such as 'US' or 'DE-BY'")
    if not subdivision:
        return country
    for known in subdivisions:
        if known.upper() == subdivision:
            return f"{country}-{known}"
    raise ValueError(f"{country} has no {subdivision!r}; {suggest(subdivision, subdivisions)}")


Zone = Annotated[Name, AfterValidator(_parse_zone)]
Weekday = Annotated[
    int,
    BeforeValidator(_parse_weekday),
    WithJsonSchema({"type": "string", "enum": [*(day[:3] for day in _DAYS), *_DAYS]}),
]
_Hours = Annotated[
    tuple[timedelta, timedelta],
    BeforeValidator(_parse_hours),
    WithJsonSchema({"type": "string", "examples": ["09:00-17:00"]}),
]


class Calendar(TomlTable):
    """The calendar says when reviewers are at work."""

    timezone: Zone
    """The days and hours are in this time zone. Give an IANA name, such as `Europe/Berlin`."""
    days: Annotated[tuple[Weekday, ...], Field(min_length=1)] = (0, 1, 2, 3, 4)
    """Reviewers work on these days. The default is Monday to Friday."""
    hours: _Hours = (9 * _HOUR, 17 * _HOUR)
    """Reviewers work during these hours. The default is `09:00-17:00`."""
    holidays: Annotated[Name, AfterValidator(_parse_region)] | None = None
    """Nobody works on the public holidays of this region. Give a country such as `US`, or a
    subdivision such as `DE-BY`."""
    closed: tuple[Annotated[date, BeforeValidator(_parse_date)], ...] = ()
    """Extra dates on which nobody works, such as a company holiday."""

    def next_working(self, moment: datetime) -> datetime:
        """Returns the moment itself if it is in working hours, or else the next start of work."""
        _, opens, _ = next(self._working_days(moment))
        return max(moment, opens)

    def deadline(self, moment: datetime) -> datetime:
        """Moves a time that is outside working hours to 10:00 on the next day that work starts.

        The result is at least an hour after work starts, but never after work ends.
        A time within working hours is returned unchanged.
        """
        day, opens, closes = next(self._working_days(moment))
        if opens <= moment:
            return moment
        return min(max(self._at(day, _MORNING_DEADLINE), opens + _HOUR), closes)

    def _working_days(self, moment: datetime) -> Iterator[tuple[date, datetime, datetime]]:
        """Yields each working day that is not over at that moment, with its start and end."""
        today = moment.astimezone(ZoneInfo(self.timezone)).date()
        # The search starts yesterday, whose 24:00 can lie ahead where clocks change at midnight.
        for day in (today + timedelta(days=ahead) for ahead in count(-1)):
            opens, closes = (self._at(day, clock) for clock in self.hours)
            if max(moment, opens) < closes and self._is_working_day(day):
                yield day, opens, closes

    def _is_working_day(self, day: date) -> bool:
        return (
            day.weekday() in self.days
            and day not in self.closed
            and not (self.holidays and day in _public_holidays(self.holidays, day.year))
        )

    def _at(self, day: date, clock: timedelta) -> datetime:
        return (datetime.combine(day, time(), ZoneInfo(self.timezone)) + clock).astimezone(UTC)


@dataclass(frozen=True)
class Schedule:
    """When a review gets its reminder, escalates and expires, in UTC. None means never."""

    remind_at: datetime | None
    escalate_at: datetime | None
    expires_at: datetime | None


def compute_schedule(
    timers: Timers, now: datetime, calendar: Calendar | None, *, expires: bool, escalates: bool
) -> Schedule:
    now = now.astimezone(UTC)
    remind = now + timers.remind_after
    escalate = now + timers.escalate_after
    expiry = now + timers.expire_after if expires else None
    if calendar:
        expiry = expiry and calendar.deadline(expiry)
        delay = calendar.next_working(remind) - remind
        remind += delay
        # After a night, reviewers keep their time between the reminder and the escalation,
        # unless that would leave no time to escalate at all.
        delayed = calendar.next_working(escalate + delay)
        keeps_gap = timers.remind_after < timers.escalate_after and _if_before(delayed, expiry)
        escalate = delayed if keeps_gap else calendar.next_working(escalate)
    escalate_at = _if_before(escalate, expiry) if escalates else None
    return Schedule(_if_before(remind, escalate_at or expiry), escalate_at, expiry)


def _if_before(moment: datetime, limit: datetime | None) -> datetime | None:
    return moment if limit is None or moment < limit else None
