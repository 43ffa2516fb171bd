"""Remembers the alerts and summaries that quote workflows, and rewrites them after a purge.

JOINED: The ALERT job: tells the tenant's default group.

JOINED: The SUMMARY job. A post that Slack may have made is not repeated: the default group is told.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any
from urllib.error import URLError

import sqlalchemy as sa
from slack_sdk.models.blocks import Block, ContextBlock, HeaderBlock

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.channels import summaries
from hitl.channels.slack import client, render
from hitl.channels.slack.client import (
    MESSAGE_GONE_CODES,
    SlackClient,
    SlackLane,
    SlackRateLimited,
    SlackRefused,
    SlackUnavailable,
)
from hitl.channels.slack.purge import ERASE_NOTICE_JOB
from hitl.channels.slack.render import (
    escape_mrkdwn,
    label,
    link,
    mrkdwn,
    paragraphs,
    plain_text,
    truncate,
)
from hitl.engine.purge import alert_without_quotes, summary_without_reasons, workflow_in
from hitl.errors import PolicyError
from hitl.store.tables import AlertRow, JobRow, SummaryRow, WorkflowRow
from hitl.store.tables.channels import SlackNoticeRow


def record_notice(
    slack: SlackClient,
    posted: Any,
    tenant: str,
    workflow_ids: Collection[str],
    erased: dict[str, Any],
) -> None:
    """`posted` is Slack's answer, and `erased` is the message without what it quotes."""
    if not workflow_ids:
        return
    quoted = sa.select(WorkflowRow.workflow_id, WorkflowRow.purged_at).where(
        WorkflowRow.tenant == tenant, WorkflowRow.workflow_id.in_(workflow_ids)
    )
    with slack.engine.database.transaction() as tx:
        if not (found := tx.execute(quoted).all()):
            return
        notice = tx.one(
            sa.insert(SlackNoticeRow)
            .values(tenant=tenant, channel=posted["channel"], ts=posted["ts"], erased=erased)
            .values(workflow_ids=[each.workflow_id for each in found])
            .returning(SlackNoticeRow)
        )
        if any(each.purged_at for each in found):  # The purge came while it was being posted.
            jobs.enqueue(tx, ERASE_NOTICE_JOB, str(notice.seq), tenant=tenant)


def erase_notice(slack: SlackClient, job: JobRow) -> None:
    database, this = slack.engine.database, SlackNoticeRow.seq == int(job.key)
    with database.transaction() as tx:
        notice = tx.first(sa.select(SlackNoticeRow).where(this))
    if notice is None:
        return
    try:
        with client.wait_for_turn(database, client.UPDATE_LANE, urgent=False):
            slack.api.write("chat.update", channel=notice.channel, ts=notice.ts, **notice.erased)
    except SlackRefused as error:
        if error.code not in MESSAGE_GONE_CODES:
            raise
    with database.transaction() as tx:
        tx.execute(sa.delete(SlackNoticeRow).where(this))


def post_alert(slack: SlackClient, alert: AlertRow) -> None:
    """The log gets every alert too, so one that Slack will not take is not lost."""
    message = _alert_message(alert, alert.detail)
    erased = _alert_message(alert, alert_without_quotes(alert.detail))
    with suppress(PolicyError, SlackRefused):
        for address in _alert_channels(slack, alert):
            with client.wait_for_turn(slack.engine.database, SlackLane.of_posts(address)):
                posted = slack.post(address, message)
            record_notice(slack, posted, alert.tenant, [workflow_in(alert.detail)], erased)


def _alert_message(alert: AlertRow, detail: str) -> dict[str, Any]:
    title = truncate(alert.title, 150)
    times = [label(f"{alert.untold:,} times. The latest:")] if alert.untold > 1 else []
    detail = detail if title == alert.title else f"{alert.title}\n{detail}"
    blocks = [HeaderBlock(text=plain_text(title)), *times, *paragraphs(detail)]
    return render.message_body(escape_mrkdwn(title), blocks)


def _alert_channels(slack: SlackClient, alert: AlertRow) -> list[str]:
    if alert.audience:
        return list(filter(None, [alert.audience["slack_channel"]]))
    group = slack.engine.policies.for_tenant(alert.tenant).default_requirement.group
    return slack.addresses(alert.tenant, [group])


def post_summary(slack: SlackClient, job: JobRow) -> None:
    database = slack.engine.database
    with database.transaction() as tx:
        summary = summaries.get(tx, job)
    group = summaries.recipient_group(slack.engine.policies, summary)
    in_doubt = summary.posting
    if group and group.slack_channel and not in_doubt:
        with client.wait_for_turn(database, SlackLane.of_posts(group.slack_channel)):
            in_doubt = not _try_post_summary(slack, job, group.slack_channel, summary)
    with database.transaction() as tx:
        summaries.finish(tx, job)
        if in_doubt:
            raise_alert(
                tx,
                summary.tenant,
                "A weekly summary may be missing",
                _unconfirmed_summary_text(summary),
            )


def _try_post_summary(slack: SlackClient, job: JobRow, address: str, summary: SummaryRow) -> bool:
    """False if nobody can tell. Raises if it should be tried again."""
    with slack.engine.database.transaction() as tx:
        summaries.mark(tx, job, posting=True)
        quoted = summaries.quoted_workflow_ids(tx, summary)
    assert summary.wording
    try:
        posted = slack.post(address, _summary_message(slack, summary.tenant, summary.wording))
    except (SlackUnavailable, SlackRefused, SlackRateLimited) as error:
        # urllib wraps only what goes wrong before the whole request has left.
        if isinstance(error, SlackUnavailable) and not isinstance(error.__cause__, URLError):
            return False
        with slack.engine.database.transaction() as tx:
            summaries.mark(tx, job, posting=False)
        raise
    erased = _summary_message(slack, summary.tenant, summary_without_reasons(summary.wording))
    record_notice(slack, posted, summary.tenant, quoted, erased)
    return True


def _summary_message(slack: SlackClient, tenant: str, wording: dict[str, Any]) -> dict[str, Any]:
    blocks: list[Block] = [HeaderBlock(text=plain_text(summaries.TITLE))]
    blocks += paragraphs(wording["lead"])
    for title, lines in wording["sections"].items():
        blocks += [label(title), *paragraphs("\n".join(lines))]
    if url := summaries.report_url(slack.settings, tenant):
        blocks.append(ContextBlock(elements=[mrkdwn(link(url, "Charts, for admins"))]))
    return render.message_body(summaries.TITLE, blocks)


def _unconfirmed_summary_text(summary: SummaryRow) -> str:
    period = f"--since {summary.since:%Y-%m-%dT%H:%MZ} --until {summary.until:%Y-%m-%dT%H:%MZ}"
    return (
        f"Slack did not confirm the post for {summary.audience}, and it will not be made twice. "
        f"If it is not in their channel, run `hitl report --tenant {summary.tenant} {period}`."
    )
