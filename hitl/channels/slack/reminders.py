"""The REMINDER and ESCALATION jobs."""

from datetime import timedelta

import sqlalchemy as sa
from slack_sdk.models.blocks import Block, SectionBlock

from hitl import jobs, limits
from hitl.channels.cards import Card, read_card
from hitl.channels.slack import client, post_card, render
from hitl.channels.slack.client import SlackClient, SlackLane, SlackRefused
from hitl.channels.slack.render import escape_mrkdwn, local_time, mrkdwn, truncate
from hitl.channels.slots import WaitForTurn
from hitl.errors import HitlError
from hitl.logs import log
from hitl.store.tables import ApprovalRow, JobRow, ResolutionRow
from hitl.store.tables import SlackPostRow as Post
from hitl.store.transaction import Tx

DIGEST_FROM = 4
_MOST_LISTED = 20


def send_reminder(slack: SlackClient, job: JobRow) -> None:
    card, threads = _card_and_threads(slack, job)
    if card.is_open and not threads:
        # Slack, or the group's channel, may have been set up since it was asked.
        with slack.engine.database.transaction() as tx:
            jobs.ensure(tx, jobs.Kind.CARD, card.review_id)
    for post in threads:
        if card.is_open and not post.reminded:
            with client.wait_for_turn(
                slack.engine.database, SlackLane.of_posts(post.address), urgent=False
            ):
                _remind_in(slack, card, post)


def send_escalation(slack: SlackClient, job: JobRow) -> None:
    """A group with a channel of its own gets the card. Any other is called to the card's thread."""
    database = slack.engine.database
    card, threads = _card_and_threads(slack, job)
    if not card.is_open:
        return
    with database.transaction() as tx:
        jobs.enqueue(tx, jobs.Kind.CARD, card.review_id)
    asked_in = slack.addresses(card.tenant, card.groups)
    called = [
        group
        for group in card.escalated_to
        if {*slack.addresses(card.tenant, [group])} <= {*asked_in}
    ]
    if called and asked_in:
        address = (slack.addresses(card.tenant, called) or asked_in)[0]
        thread = next((post.ts for post in threads if post.address == address), None)
        words = f"{slack.escalation(card, called)} ({escape_mrkdwn(card.title)})"
        where = {"thread_ts": thread, "reply_broadcast": True} if thread else {}
        with client.wait_for_turn(database, SlackLane.of_posts(address)):
            _say(slack, address, words, [], **where)


def _card_and_threads(slack: SlackClient, job: JobRow) -> tuple[Card, list[Post]]:
    with slack.engine.database.snapshot() as tx:
        card = read_card(tx, slack.engine, job.key)
        known = [post for post in post_card.list_posts(tx, job.key) if post.ts]
    if card.previewing:
        raise WaitForTurn("Its preview is being made.", timedelta(seconds=limits.PREVIEW_SECONDS))
    first_in_each_channel = {post.channel: post for post in reversed(known)}
    return card, list(first_in_each_channel.values())


def _remind_in(slack: SlackClient, card: Card, post: Post) -> None:
    database = slack.engine.database
    # Marked first, so that no other worker's digest takes the same ones.
    with database.transaction() as tx:
        backlog = _backlog(tx, card.tenant, post.channel)
        chosen = backlog if len(backlog) >= DIGEST_FROM else []
        taken = _mark(tx, post.channel, [card.review_id, *chosen], reminded=True)
    try:
        if len(taken) == 1 and card.review_id in taken:
            expiry = f" It expires {local_time(card.expires_at)}." if card.expires_at else ""
            words = f"Reminder: this is still waiting for {_awaited(slack, [card])}.{expiry}"
            _say(slack, post.address, words, [], thread_ts=post.ts)
        elif taken:
            _digest(slack, post, taken)
    except HitlError:
        with database.transaction() as tx:
            _mark(tx, post.channel, list(taken), reminded=False)
        raise


def _digest(slack: SlackClient, post: Post, taken: dict[str, Post]) -> None:
    with slack.engine.database.snapshot() as tx:
        cards = [read_card(tx, slack.engine, each) for each in list(taken)[:_MOST_LISTED]]
    archive = f"{slack.people.workspace['url']}archives/{post.channel}"
    lines = [
        f"<{archive}/p{str(taken[card.review_id].ts).replace('.', '')}|"
        f"{escape_mrkdwn(truncate(card.title, 90))}>"
        for card in cards
    ]
    if len(taken) > len(cards):
        lines.append(f"And {len(taken) - len(cards):,} more: see `hitl approvals list`.")
    words = f"Reminder: {len(taken):,} requests are still waiting for {_awaited(slack, cards)}."
    _say(slack, post.address, words, lines)


def _awaited(slack: SlackClient, cards: list[Card]) -> str:
    return slack.people.mentions(each for card in cards for each in card.awaited) or "a reviewer"


def _say(slack: SlackClient, address: str, words: str, lines: list[str], **where: object) -> None:
    """All of it is markup."""
    blocks: list[Block] = [SectionBlock(text=mrkdwn(each)) for each in (words, *lines)]
    try:
        slack.post(address, render.message_body(words, blocks), **where)
    except SlackRefused as error:
        log.warning("slack.refused", channel=address, error=str(error))


def _backlog(tx: Tx, tenant: str, channel: str) -> list[str]:
    """The tenant's open reviews whose reminders are yet to go out in this channel."""
    is_open = [
        sa.exists().where(
            table.review_id == Post.review_id, table.tenant == tenant, table.closed_at.is_(None)
        )
        for table in (ApprovalRow, ResolutionRow)
    ]
    due = (
        sa.select(Post.review_id)
        .join(JobRow, (JobRow.kind == jobs.Kind.REMINDER) & (JobRow.key == Post.review_id))
        .where(Post.channel == channel, ~Post.reminded, sa.or_(*is_open))
    )
    return list(tx.execute(due.distinct()).scalars())


def _mark(tx: Tx, channel: str, review_ids: list[str], *, reminded: bool) -> dict[str, Post]:
    """Returns the posts that it changed, oldest first."""
    changed = tx.all(
        sa.update(Post)
        .where(
            Post.channel == channel,
            Post.review_id.in_(review_ids),
            Post.ts.is_not(None),
            Post.reminded != reminded,
        )
        .values(reminded=reminded)
        .returning(Post)
    )
    return {post.review_id: post for post in sorted(changed, key=lambda post: post.seq)}
