from datetime import UTC, datetime

import pytest

from hitl.errors import PolicyError
from hitl.policy import parse_shifts, people_on_call

MARCH = datetime(2027, 3, 1, tzinfo=UTC), datetime(2027, 4, 1, tzinfo=UTC)
DAY = "DTSTART:20270302T090000Z\nDTEND:20270303T090000Z\n"
ANA = "ATTENDEE:mailto:ana@example.com\n"


def calendar(*events, head=""):
    body = "".join(f"BEGIN:VEVENT\n{event.strip()}\nEND:VEVENT\n" for event in events)
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{head}{body}END:VCALENDAR\n".encode()


def who(content, moment):
    at = datetime.fromisoformat(f"2027-03-{moment}Z")
    return sorted(
        email.split("@")[0] for email in people_on_call(parse_shifts(content, *MARCH), at)
    )


def test_a_shift_includes_its_start_and_not_its_end():
    content = calendar(
        DAY + "UID:1\nATTENDEE:Ana@Example.com\nSUMMARY:On Call - Ana - Primary",
        "UID:2\nDTSTART;VALUE=DATE-TIME:20270303T090000Z\nDURATION:P1D\nATTENDEE:ben@example.com",
    )
    moments = "02 08:59", "02 09:00", "03 09:00", "04 09:00"
    assert [who(content, moment) for moment in moments] == [[], ["ana"], ["ben"], []]


@pytest.mark.parametrize(
    ("lines", "people"),
    [
        ("ATTENDEE;ROLE=REQ-PARTICIPANT;CN=Ana:MAILTO:ana@exa\n mple.com", ["ana"]),
        (ANA + "ATTENDEE:mailto:ben@example.com\nSUMMARY:cat@example.com", ["ana", "ben"]),
        (ANA + "ORGANIZER:mailto:boss@example.com", ["ana"]),
        (ANA + "ATTENDEE;CUTYPE=ROOM:mailto:room@example.com", ["ana"]),
        (ANA + "ATTENDEE;ROLE=NON-PARTICIPANT:mailto:boss@example.com", ["ana"]),
        ("ATTENDEE;PARTSTAT=declined:mailto:ana@example.com\nSUMMARY:ana@example.com", []),
        ("ATTENDEE:mailto:c_1@group.calendar.google.com\nSUMMARY:ana@example.com", ["ana"]),
        ("SUMMARY:On call ('o'neil@example.com').\nDESCRIPTION:boss@example.com", ["o'neil"]),
        ('DESCRIPTION:Today:\\n<a href="mailto:ana@example.com">ana@example.com</a>', ["ana"]),
        ("DESCRIPTION:ana@example.com\\, or else boss@example.com", []),
        (ANA + "STATUS:cancelled", []),
        (ANA + "ATTENDEE;ROLE=OPT-PARTICIPANT:mailto:guest@other.example", ["ana"]),
        ("ATTENDEE;ROLE=OPT-PARTICIPANT:mailto:g@other.example\nSUMMARY:g@other.example", []),
        (ANA + "ATTENDEE;PARTSTAT=DELEGATED:mailto:ben@example.com", ["ana"]),
        (ANA + "ATTENDEE:mailto:guest@other.example\nSUMMARY:Vendor sync", []),
        (ANA + "ATTENDEE:mailto:ben@example.com\nSUMMARY:Platform on-call", ["ana", "ben"]),
        (ANA + "SUMMARY:Week 9", ["ana"]),
        (ANA + "SUMMARY:On Call - Ana - Holiday cover, off-hours", ["ana"]),
        (ANA + "SUMMARY:Holiday", []),
        (ANA + "SUMMARY:Ana OOO", []),
        (ANA + "SUMMARY:Urlaub\nX-MICROSOFT-CDO-BUSYSTATUS:OOF", []),
        ("SUMMARY:Out of office: cy@example.com", []),
        ("SUMMARY:Urlaub: cy@example.com", []),
        ("SUMMARY:休暇 cy@example.com", []),
        ("SUMMARY:Lunch with guest@other.example", []),
        ("SUMMARY:Not on call: cy@example.com", []),
        ("SUMMARY:cy@example.com off duty", []),
        ("SUMMARY:On-call interview: guest@other.example", []),
        ("SUMMARY:On call: ana@example.com covers for cy@example.com", []),
        ("SUMMARY:Covering the shift of cy@example.com", []),
        ("SUMMARY:Dentist\nDESCRIPTION:desk@dentist.example", []),
        ("SUMMARY:Holiday: cy@example.com (backup: ana@example.com)", []),
        (ANA + "SUMMARY:Parental leave (backup: Ben)", []),
        (ANA + "SUMMARY:Lunch with a vendor", []),
        (ANA + "SUMMARY:Vendor demo with Acme", []),
        (ANA + "SUMMARY:Urlaub", []),
        (ANA + "SUMMARY:Discuss on call pay", []),
        (ANA + "SUMMARY:On call - training", []),
        (ANA + "SUMMARY:On Call - Ana Ruiz - Platform Training Cluster", ["ana"]),
        ("ATTENDEE;CN=Ben Ito:mailto:bi@example.com\nSUMMARY:Ben Ito (week 9)", ["bi"]),
        ("SUMMARY:Jury duty: cy@example.com", []),
        ("SUMMARY:cy@example.com isn't on call", []),
        ("SUMMARY:Ana on call for cy@example.com", []),
        ("SUMMARY:Cancelled: on call cy@example.com", []),
        (ANA + "ATTENDEE:mailto:sales@other.example\nSUMMARY:Backup vendor demo", []),
        (
            "ATTENDEE;ROLE=OPT-PARTICIPANT:mailto:g@other.example\nSUMMARY:On call\n"
            "DESCRIPTION:Questions to boss@example.com",
            [],
        ),
        ("SUMMARY:Rotation L1: ana@example.com", ["ana"]),
        ("SUMMARY:Ana Ruiz <ana.ruiz@example.com>", ["ana.ruiz"]),
        ("SUMMARY:Primary: ana@example.com and backup: ben@example.com", ["ana", "ben"]),
        (
            "SUMMARY:ana@example.com\nBEGIN:VALARM\nATTENDEE:mailto:b@example.com\nEND:VALARM",
            ["ana"],
        ),
    ],
)
def test_a_shift_belongs_to_its_attendees_or_else_to_the_address_in_its_text(lines, people):
    other = "UID:2\nDTSTART:20270320T090000Z\nDURATION:P1D\n" + ANA
    assert who(calendar(DAY + "UID:1\n" + lines, other), "02 12:00") == people


def test_a_recurring_shift_follows_its_time_zone_and_its_exceptions():
    def at(name, day):
        return f"{name};TZID=Europe/Berlin:2027{day}T090000\n"

    def instead(day):
        return "UID:1\nDURATION:PT8H\n" + at("RECURRENCE-ID", day) + at("DTSTART", day)

    content = calendar(
        "UID:1\nDURATION:PT8H\nRRULE:FREQ=WEEKLY\n"
        + at("DTSTART", "0104")
        + at("EXDATE", "0308")
        + ANA,
        instead("0315") + "ATTENDEE:mailto:ben@example.com",
        instead("0322") + ANA + "STATUS:CANCELLED",
    )
    assert [(s.email[:3], s.start.day, s.start.hour) for s in parse_shifts(content, *MARCH)] == [
        ("ana", 1, 8),
        ("ben", 15, 8),
        ("ana", 29, 7),
    ]


@pytest.mark.parametrize(
    "times",
    [
        "DTSTART;VALUE=DATE:20270302",
        "DTSTART;VALUE=DATE:20270302\nDTEND;VALUE=DATE:20270303",
        "DTSTART:20270302T000000\nDTEND:20270303T000000",
        "DTSTART;TZID=Pacific Standard Time:20270302T000000\nDURATION:PT24H",
    ],
)
def test_days_and_local_times_are_placed_in_their_zone(times):
    content = calendar(ANA + times, head="X-WR-TIMEZONE:America/Los_Angeles\n")
    start, end = (datetime(2027, 3, day, 8, tzinfo=UTC) for day in (2, 3))
    (shift,) = parse_shifts(content, end.replace(hour=6), end.replace(hour=7))
    assert (shift.start, shift.end) == (start, end)


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r", b"  \n", b"\n\n"])
def test_a_calendar_reads_the_same_however_it_was_saved(line_end):
    clean = calendar(DAY + ANA)
    saved = b"\xef\xbb\xbf\r\n" + clean.replace(b"\n", line_end) + b"\r\n"
    assert parse_shifts(saved, *MARCH) == parse_shifts(clean, *MARCH) != []
    assert parse_shifts(calendar(), *MARCH) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"UID:1", b"UID:1\nCREATED:00001231T000000Z\nDTSTAMP:\nGEO:here\nPRIORITY:high"),
        (b"UID:1", b"UID:1\nLOCATION:Z\xfcrich\nand a line that was never folded"),
        (b"UID:1", b"UID:1\nDESCRIPTION:Caf\xc3\n \xa9\nand a line that was never folded"),
        (b"UID:1", b"UID:1\nBEGIN:VALARM\nTRIGGER:soon\nDURATION:long\nEND:VALARM"),
        (b"VERSION:2.0", b"VERSION:2.0\nLAST-MODIFIED:never\nBEGIN:VTODO\nDTSTART:x\nEND:VTODO"),
        (b"END:VCALENDAR", b"END:VCALENDAR\n<!-- cached -->\n\x00\x1a"),
        (b"END:VCALENDAR", b"END:VCALENDAR<!-- cached -->"),
    ],
)
def test_lines_that_do_not_bear_on_who_or_when_are_ignored(old, new):
    clean = calendar(DAY + ANA + "UID:1")
    assert parse_shifts(clean.replace(old, new), *MARCH) == parse_shifts(clean, *MARCH) != []


UNREADABLE = [
    (calendar(DAY + ANA) * 2, "events after END:VCALENDAR"),
    (calendar(DAY + "SUMMARY:Support: ana@example.com"), 'Put "on call" in the title'),
    (calendar(DAY + ANA + "RRULE:FREQ=DAILY\n;COUNT=2"), "bad line"),
    (calendar(DAY + ANA).replace(b"ana", b"an\xe1"), "ATTENDEE line that is not UTF-8"),
    (calendar(DAY + ANA + "BEGIN:VALARM", DAY + ANA), "VALARM has no END"),
    (b" \r\n", "it is empty"),
    (b"<html>Sign in</html>", "sign-in page"),
    (calendar(DAY + ANA)[:-20], "cut short"),
    (calendar(DAY + ANA).decode().encode("utf-16"), "not UTF-8"),
    (b" " * 6_000_000, "limit of 5 MiB"),
    (calendar(DAY + "SUMMARY:Ana"), "no event has an email address"),
    (calendar(ANA), "has no DTSTART"),
    (calendar(ANA + "DTSTART:tomorrow"), "bad DTSTART"),
    (calendar(ANA + "DTSTART;TZID=Mars/Base:20270302T090000"), "unknown time zone 'Mars/Base'"),
    (calendar(DAY + ANA, head="X-WR-TIMEZONE:Mars/Base\n"), "Mars/Base"),
    (calendar(DAY + ANA + "RRULE:FREQ=SECONDLY"), "more often than hourly"),
    (calendar(DAY + ANA + "RRULE:FREQ=DAILY;INTERVAL=0"), "INTERVAL"),
]


@pytest.mark.parametrize(("content", "cause"), UNREADABLE, ids=[c for _, c in UNREADABLE])
def test_an_unreadable_calendar_is_refused_with_the_cause(content, cause):
    with pytest.raises(PolicyError, match=cause):
        parse_shifts(content, *MARCH)
