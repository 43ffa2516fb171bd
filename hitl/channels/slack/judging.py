"""The CLICK job: finds out who clicked, has the engine judge it, and tells them of a refusal."""

from hitl.approvals import clicks
from hitl.audit import Actor
from hitl.channels.slack import posts
from hitl.channels.slack.api import Refused
from hitl.channels.slack.click import Click
from hitl.channels.slack.client import Slack
from hitl.engine.click import Answer, apply_click
from hitl.errors import Forbidden
from hitl.schemas.enums import Via
from hitl.store.tables import ClickRow, JobRow
from hitl.telemetry import log


def judge(slack: Slack, job: JobRow) -> None:
    database = slack.engine.database
    with database.transaction() as tx:
        row = clicks.find(tx, job.key)
        if row is None:
            return
        click = Click.model_validate(row.payload)
        # A card whose post was never confirmed makes itself known when someone presses it.
        if (channel := click.origin.channel) and (ts := click.origin.ts):
            posts.add(tx, row.review_id, channel, channel, ts)
        in_line = [] if row.handled_at else clicks.up_to(tx, row)
    for each in in_line:
        _apply(slack, each)
    with database.transaction() as tx:
        refusal = clicks.refusal_of(tx, row)
    if refusal:
        try:
            slack.whisper(click.origin, click.user_id, f"That did not count. {refusal}")
        except Refused as error:
            log.warning("slack.refused", user=click.user_id, error=str(error))


def _apply(slack: Slack, row: ClickRow) -> None:
    click = Click.model_validate(row.payload)
    answer: Answer | Forbidden = click.answer
    try:
        name = slack.people.address_of(click)
    except Forbidden as objection:
        name, answer = click.user_id, objection
    apply_click(slack.engine, row, Actor(name, Via.SLACK, account=click.user_id), answer)
