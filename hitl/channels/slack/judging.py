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
        in_line = [] if row.handled_at else clicks.up_to(tx, row)
        for each in in_line:
            origin = Click.model_validate(each.payload).origin
            if origin.channel and origin.ts:
                posts.adopt(tx, each.review_id, origin.channel, origin.ts)
    for each in in_line:
        _apply(slack, each)
    with database.transaction() as tx:
        refusal = clicks.refusal_of(tx, row)
    if refusal:
        click = Click.model_validate(row.payload)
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
