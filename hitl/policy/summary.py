"""Who gets the weekly summary, and when."""

import re
from datetime import UTC, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, WithJsonSchema

from hitl.policy.calendar import Weekday, Zone
from hitl.policy.documents import Table
from hitl.policy.values import Name

_WEEK = timedelta(days=7)


def _time(value: object) -> time:
    if not (found := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", str(value).strip())):
        raise ValueError(f"{str(value)!r} is not a time on the 24-hour clock, such as '09:00'")
    return time(int(found[1]), int(found[2]))


TimeOfDay = Annotated[
    time, BeforeValidator(_time), WithJsonSchema({"type": "string", "examples": ["09:00"]})
]


class WeeklySummary(Table):
    """The past week's report, sent to a group."""

    group: Name
    """It goes to this group's slack_channel and, if the group has email, to its members."""
    day: Weekday = 0
    """Monday unless set."""
    at: TimeOfDay = time(9)
    """On the 24-hour clock. 09:00 unless set."""
    timezone: Zone | None = None
    """Such as Europe/Berlin. Unless set, the calendar's, or else UTC."""

    def last_week(self, now: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
        """The latest that has ended. It is an hour longer or shorter if the clocks changed."""
        today = now.astimezone(zone).date()
        day = today - timedelta(days=(today.weekday() - self.day) % 7)
        # In UTC: two times of one zone are compared by the wall clock, which can repeat itself.
        earlier, previous, latest = (
            datetime.combine(day - back * _WEEK, self.at, zone).astimezone(UTC)
            for back in (2, 1, 0)
        )
        return (previous, latest) if latest <= now else (earlier, previous)
