from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitl.policy import Timers
from tests.policy.support import policy

MINUTE = timedelta(minutes=1)
NOW = datetime(2027, 3, 2, 12, tzinfo=UTC)


def with_calendar(keys="", zone="Europe/Berlin"):
    return policy(top=f'[calendar]\ntimezone = "{zone}"\n{keys}')


def timers(remind, escalate, expire):
    return Timers(
        remind_after=remind * MINUTE, escalate_after=escalate * MINUTE, expire_after=expire * MINUTE
    )


def berlin(moment):
    return datetime.fromisoformat(moment).replace(tzinfo=ZoneInfo("Europe/Berlin"))


@pytest.mark.parametrize(
    ("after", "options", "minutes"),
    [
        ((15, 60, 240), {}, (15, 60, 240)),
        ((60, 60, 240), {}, (None, 60, 240)),
        ((15, 60, 60), {}, (15, None, 60)),
        ((15, 60, 10), {}, (None, None, 10)),
        ((15, 60, 10), {"expires": False}, (15, 60, None)),
        ((90, 60, 240), {"escalates": False}, (90, None, 240)),
    ],
)
def test_a_stage_is_dropped_unless_it_comes_before_the_next(after, options, minutes):
    schedule = policy().schedule(timers(*after), NOW, **options)
    assert astuple(schedule) == tuple(each and NOW + each * MINUTE for each in minutes)


@pytest.mark.parametrize(
    ("keys", "asked", "expires"),
    [
        ("", "2027-03-02 12:59", "2027-03-02 16:59"),
        ("", "2027-03-02 13:00", "2027-03-03 10:00"),
        ("", "2027-03-02 02:00", "2027-03-02 10:00"),
        ("", "2027-10-29 16:00", "2027-11-01 10:00"),
        ('holidays = "DE"', "2027-10-29 16:00", "2027-11-01 10:00"),
        ('holidays = "de-by"', "2027-10-29 16:00", "2027-11-02 10:00"),
        ('holidays = "DE"', "2026-12-31 16:00", "2027-01-04 10:00"),
        ('closed = [2027-03-03, "2027-03-04"]', "2027-03-02 16:00", "2027-03-05 10:00"),
        ('days = ["Sunday", "MON"]', "2027-03-02 10:00", "2027-03-07 10:00"),
        ('hours = "12:00 - 20:00"', "2027-03-02 19:00", "2027-03-03 13:00"),
        ('hours = "6:00-9:00"', "2027-03-02 08:00", "2027-03-03 09:00"),
        ('hours = "00:00-24:00"', "2027-03-02 20:00", "2027-03-03 00:00"),
    ],
)
def test_a_request_that_would_expire_out_of_hours_lasts_into_the_next_working_day(
    keys, asked, expires
):
    assert with_calendar(keys).schedule(Timers(), berlin(asked)).expires_at == berlin(expires)


def test_an_escalation_is_not_lost_by_waiting_for_the_morning_reminder():
    schedule = with_calendar().schedule(timers(15, 120, 240), berlin("2027-03-02 18:00"))
    assert astuple(schedule) == (None, berlin("2027-03-03 09:00"), berlin("2027-03-03 10:00"))


# Clocks change by an hour at night, by half an hour, and at midnight.
CLOCK_CHANGES = {
    "Europe/Berlin": ("2027-03-28", "2027-10-31"),
    "America/New_York": ("2027-03-14", "2027-11-07"),
    "Australia/Lord_Howe": ("2027-04-04", "2027-10-03"),
    "America/Santiago": ("2027-04-04", "2027-09-05"),
}
WEEK = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


@st.composite
def near_a_clock_change(draw):
    zone = draw(st.sampled_from(sorted(CLOCK_CHANGES)))
    day = datetime.fromisoformat(draw(st.sampled_from(CLOCK_CHANGES[zone]))).replace(tzinfo=UTC)
    return (day + draw(st.integers(-3000, 1500)) * MINUTE).astimezone(ZoneInfo(zone))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    near_a_clock_change(),
    st.sets(st.sampled_from(WEEK), min_size=1),
    st.sampled_from([0, 4, 9, 12]),
    st.sampled_from([14, 17, 24]),
    st.tuples(*[st.integers(1, 1500)] * 3),
)
def test_stages_keep_to_working_hours_across_clock_changes(now, days, opens, closes, after):
    keys = f'days = {sorted(days)}\nhours = "{opens}:00-{closes}:00"'
    loaded = with_calendar(keys, now.tzinfo.key)

    def working(moment):
        local = moment.astimezone(now.tzinfo)
        return WEEK[local.weekday()] in days and opens <= local.hour < closes

    def first_working(moment):
        while not working(moment):
            moment += (30 - moment.minute % 30) * MINUTE
        return moment

    stages = astuple(loaded.schedule(timers(*after), now))
    plain = [now.astimezone(UTC) + each * MINUTE for each in after]
    present = [stage for stage in stages if stage]
    assert present == sorted(set(present))
    assert all(working(s) and s >= due for s, due in zip(stages, plain, strict=True) if s)
    assert stages[0] in (None, first_working(plain[0]))
    assert (stages[1] is None) == (first_working(plain[1]) >= stages[2])
    if working(plain[2]):
        assert stages[2] == plain[2]
    else:
        morning = first_working(plain[2]).astimezone(now.tzinfo)
        assert stages[2] == morning.replace(hour=max(10, opens + 1))
