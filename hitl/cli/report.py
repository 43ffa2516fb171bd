"""`hitl report`."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import click

from hitl.cli import output
from hitl.cli.database import connect
from hitl.cli.environment import load_settings
from hitl.cli.options import Duration, Id
from hitl.errors import PolicyError
from hitl.identity.tokens import DEFAULT_TENANT
from hitl.policy import Policies
from hitl.policy.spec import REJECTION_REASONS
from hitl.reports import formats, queries
from hitl.reports.model import Report, ToolCounts
from hitl.settings import Settings

_USUAL = timedelta(days=7)


def _moment(
    ctx: click.Context, param: click.Parameter, text: str | None
) -> datetime | timedelta | None:
    if text is None:
        return None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip().upper())
        if 1970 <= moment.year < 9999:
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    with suppress(click.BadParameter):
        return Duration().convert(text, param, ctx)
    raise click.BadParameter(f"Write {text[:50]!r} like 30d, 2027-01-31 or 2027-01-31T09:00Z.")


@click.command()
@click.option(
    "--since",
    callback=_moment,
    metavar="WHEN",
    help="The start of the period: a date or time in UTC, or an age such as `30d`. By "
    "default, the period is one week long.",
)
@click.option(
    "--until",
    callback=_moment,
    metavar="WHEN",
    help="The end of the period, which is not included. By default, the period ends now.",
)
@click.option(
    "--tenant",
    type=Id(),
    default=DEFAULT_TENANT,
    show_default=True,
    metavar="NAME",
    help="The tenant to report on.",
)
@output.json_option
def report(
    since: datetime | timedelta | None,
    until: datetime | timedelta | None,
    tenant: str,
    as_json: bool,
) -> None:
    """Summarise the calls that the policy stopped, and what reviewers decided."""
    settings = load_settings()
    database, choices = connect(settings), _choices(settings, tenant)
    with database.snapshot() as tx:
        end = tx.now - until if isinstance(until, timedelta) else until or tx.now
        start = tx.now - since if isinstance(since, timedelta) else since or end - _USUAL
        found = queries.build_report(tx, tenant, start, end, choices=choices)
        others = [] if found.totals.calls else queries.active_tenants(tx, start, end)
    if as_json:
        output.print_json(found)
        return
    output.heading(f"Tenant {tenant}, {formats.period(found)}")
    if found.totals.calls:
        _show(found)
    else:
        output.say("No call reached the gate.")
        output.suggest(*(f"hitl report --tenant {each}" for each in others[:5]))


def _choices(settings: Settings, tenant: str) -> Sequence[str]:
    try:
        return Policies(settings.hitl_policy).for_tenant(tenant).rejection_reasons
    except PolicyError as error:
        output.note(f"Rejections are not grouped by the policy's reasons. {error}")
        return REJECTION_REASONS


def _show(report: Report) -> None:
    output.fields(formats.overview(report.totals))
    answers = ("approved", "rejected", "edited")
    headers = ("tool", "calls", "fired", "asked", *answers, "expired", "p50", "p95")
    _section("Tools", headers, [_tool(each) for each in report.tools])
    if report.tools_left_out:
        output.say(f"And {output.count(report.tools_left_out, 'more tool')}.")
    votes = [
        (a.approver, a.votes, formats.percent(a.share), a.approved, a.rejected, a.edited)
        for a in report.approvers
    ]
    _section("Approvers", ("approver", "votes", "share", *answers), votes)
    reasons = [(each.count, formats.reason(each)) for each in report.rejection_reasons]
    _section("Top rejection reasons", ("times", "reason"), reasons)
    shadow = [(each.rule, each.matched) for each in report.shadow_rules]
    _section("Rules in shadow", ("rule", "matched"), shadow)
    stamps = [(each.rule, formats.stamp(each)) for each in report.rubber_stamps]
    _section("Rubber stamps", ("rule", "requests"), stamps)
    if stamps:
        output.say(formats.STAMP_RULE)


def _section(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        output.say()
        output.heading(title)
        output.table(headers, rows)


def _tool(tally: ToolCounts) -> Sequence[object]:
    answers = tally.approved, tally.rejected, tally.edited, tally.expired
    return (
        output.brief(tally.tool),
        f"{tally.calls:,}",
        *(formats.share(count, tally.judged) for count in (tally.fired, tally.asked)),
        *(formats.share(count, tally.asked) for count in answers),
        *map(formats.duration, (tally.p50_seconds, tally.p95_seconds)),
    )
