"""How a report's figures are put, wherever it is shown."""

from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

from hitl.engine.purge import REASONS_SECTION
from hitl.reports.model import CallCounts, RejectionCount, Report, RubberStamp
from hitl.reports.queries import STAMP_PERCENT, STAMP_REQUESTS, STAMP_SECONDS
from hitl.text import shorten

STAMP_RULE = (
    f"Rules with {STAMP_REQUESTS} or more requests, of which at least {STAMP_PERCENT}% were "
    f"approved unedited within {STAMP_SECONDS} seconds."
)
_MISSING = {
    "not_given": "(no reason given)",
    "sensitive": "(not shown: the workflow has sensitive params)",
}
_SUMMARY_LINES = 8


def percent(part: float, whole: float = 1) -> str:
    """Only none is 0%, and only all is 100%."""
    if not whole:
        return "-"
    rounded = round(100 * part / whole)
    if rounded == 0 and part:
        return "<1%"
    return ">99%" if rounded == 100 and part < whole else f"{rounded}%"


def share(part: int, whole: int) -> str:
    return f"{part:,} ({percent(part, whole)})" if part and whole else f"{part:,}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length, 1):g}{unit}"
    return f"{round(seconds)}s"


def period(report: Report) -> str:
    since, until = (at.astimezone(ZoneInfo(report.timezone)) for at in (report.since, report.until))
    return f"{since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M} {report.timezone}"


def reason(given: RejectionCount) -> str:
    return _MISSING[given.missing] if given.missing else shorten(given.reason or "", 200)


def stamp(rule: RubberStamp) -> str:
    return f"{rule.stamped:,} of {rule.requests:,} approved within {STAMP_SECONDS}s"


def overview(totals: CallCounts) -> dict[str, str]:
    return {
        "Calls": f"{totals.calls:,}",
        "Gate fired": share(totals.fired, totals.judged),
        "Denied": f"{totals.denied:,}",
        "In shadow": f"{totals.shadowed:,}",
        "Asked": _answers(totals),
        "Time to decision": _waits(totals),
    }


def summary(report: Report) -> dict[str, Any]:
    """For Slack and mail. Only the lines quote anybody, and none has a line break."""
    totals = report.totals
    sections = {
        "In all": [f"{label}: {text}" for label, text in overview(totals).items()],
        "Tools": [
            f"{shorten(each.tool, 80)}: fired on {share(each.fired, each.judged)}; "
            f"asked {_answers(each)}"
            for each in report.tools
            if each.fired or each.asked
        ],
        "Votes": [
            f"{each.approver}: {each.votes:,} ({percent(each.share)})" for each in report.approvers
        ],
        REASONS_SECTION: [
            f"{each.count:,} \N{MULTIPLICATION SIGN} {reason(each)}"
            for each in report.rejection_reasons
        ],
        "Rules in shadow": [f"{each.rule}: {each.matched:,}" for each in report.shadow_rules],
        "Rubber stamps": [f"{each.rule}: {stamp(each)}" for each in report.rubber_stamps],
    }
    lead = f"Tenant {report.tenant}, {period(report)}."
    return {
        "lead": lead if totals.calls else f"{lead} No call reached the gate.",
        "sections": {
            label: _first(lines) for label, lines in sections.items() if lines and totals.calls
        },
    }


def _answers(tally: CallCounts) -> str:
    names = ("approved", "rejected", "expired", "cancelled", "pending")
    counts = {name: getattr(tally, name) for name in names}
    parts = [f"{share(count, tally.asked)} {name}" for name, count in counts.items() if count]
    edited = f"; {share(tally.edited, tally.asked)} edited on the way" * bool(tally.edited)
    return f"{tally.asked:,}, of which {', '.join(parts)}{edited}" if parts else "0"


def _waits(tally: CallCounts) -> str:
    if tally.p50_seconds is None:
        return "nothing was decided"
    return f"p50 {duration(tally.p50_seconds)}, p95 {duration(tally.p95_seconds)}"


def _first(lines: Sequence[str]) -> list[str]:
    more = ["…and more, in the full report."] if lines[_SUMMARY_LINES:] else []
    return [" ".join(line.split()) for line in (*lines[:_SUMMARY_LINES], *more)]
