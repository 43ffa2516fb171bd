"""The CLICK job: finds out who clicked, has the engine judge it, and tells them of a refusal."""

from hitl import jobs
from hitl.audit import Actor
from hitl.channels.cards import read_card
from hitl.channels.slack import post_card
from hitl.channels.slack.client import SlackClient, SlackRefused
from hitl.channels.slack.interactions import Click, ClickSender
from hitl.engine.reviews.clicks import Answer, apply_click
from hitl.errors import DatabaseUnavailable, Forbidden
from hitl.logs import log
from hitl.records import clicks
from hitl.schemas.enums import Via, Vote
from hitl.schemas.requests import DecisionRequest
from hitl.store.tables import ClickRow, JobRow


def handle(slack: SlackClient, job: JobRow) -> None:
    database = slack.engine.database
    with database.transaction() as tx:
        if (row := clicks.find(tx, job.key)) is None:
            return
        earlier = clicks.unhandled(tx, row.review_id, before=row.received_at)
    if not row.handled_at:
        for each in earlier:
            _apply_earlier_click(slack, each)
        _apply(slack, row)
    with database.transaction() as tx:
        refusal = clicks.refusal_of(tx, row)
    if refusal:
        sender = ClickSender.model_validate(row.payload)
        try:
            slack.whisper(sender.origin, sender.user_id, f"That did not count. {refusal}")
        except SlackRefused as error:
            log.warning("slack.refused", user=sender.user_id, error=str(error))


def _apply_earlier_click(slack: SlackClient, earlier: ClickRow) -> None:
    try:
        _apply(slack, earlier)
    except (jobs.RetryLater, DatabaseUnavailable):
        raise
    except Exception as error:  # Its own job will fail visibly. It must not take ours with it.
        log.warning("slack.click_passed_over", click_id=earlier.click_id, error=repr(error))


def _apply(slack: SlackClient, row: ClickRow) -> None:
    click = Click.model_validate(row.payload)
    with slack.engine.database.transaction() as tx:
        post_card.record_pressed_post(tx, click.origin)
        is_twin = post_card.is_duplicate_post(tx, click.origin)
    name = click.user_id
    seen = {"messages_seen": click.origin.messages_seen}
    answer: Answer | Forbidden = click.answer.model_copy(update=seen)
    try:
        name = slack.people.address_of(click)
        if is_twin:
            _refuse_if_outdated(slack, click)
    except Forbidden as objection:
        answer = objection
    apply_click(slack.engine, row, Actor(name, Via.SLACK, account=click.user_id), answer)


def _refuse_if_outdated(slack: SlackClient, click: Click) -> None:
    """A post whose reply was lost cannot be updated, so it is live only while it is still true."""
    origin, answer = click.origin, click.answer
    if not isinstance(answer, DecisionRequest) or answer.decision is Vote.REJECTED:
        return
    with slack.engine.database.snapshot() as tx:
        card = read_card(tx, slack.engine, origin.review_id)
    if card.is_open and card.edition != origin.edition:
        raise Forbidden(
            "That copy of the card was out of date. It is being updated: look again, then answer.",
            code="outdated_card",
        )
