"""Keeps track of the messages that show each review's card.

JOINED: The CARD job: makes every message of a review say what is true now, and posts the missing.

JOINED: Puts "processing" on a card from the web process, for when no worker is there to show more.
"""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.channels.cards import Card, read_card
from hitl.channels.slack import client
from hitl.channels.slack.client import (
    MESSAGE_GONE_CODES,
    SlackClient,
    SlackLane,
    SlackRateLimited,
    SlackRefused,
    SlackUnavailable,
)
from hitl.channels.slack.interactions import ClickOrigin
from hitl.channels.slack.render import is_card_for
from hitl.channels.slots import WaitForTurn
from hitl.records import clicks, reviews
from hitl.store.tables import JobRow, SlackPostRow
from hitl.store.tables import SlackPostRow as Post
from hitl.store.transaction import Tx
from hitl.text import digest_of

_OF = sa.select(Post).where(Post.review_id == sa.bindparam("id")).order_by(Post.seq)
_ADD = insert(Post).on_conflict_do_nothing()


def list_posts(tx: Tx, review_id: str) -> list[Post]:
    """Oldest first, with those that Slack has not confirmed."""
    return tx.all(_OF, id=review_id)


def record_intent(tx: Tx, review_id: str, address: str) -> None:
    """Committed before posting, so that a lost reply or a crash leaves a trace."""
    tx.queue(_ADD, review_id=review_id, address=address, channel=address)


def delete_intent(tx: Tx, review_id: str, address: str) -> None:
    tx.execute(
        sa.delete(Post).where(
            Post.review_id == review_id, Post.address == address, Post.ts.is_(None)
        )
    )


def confirm_post(
    tx: Tx, review_id: str, address: str, channel: str, ts: str, **values: Any
) -> None:
    delete_intent(tx, review_id, address)
    values["address"] = address
    tx.execute(
        insert(Post)
        .values(review_id=review_id, channel=channel, ts=ts, **values)
        .on_conflict_do_update(index_elements=["review_id", "channel", "ts"], set_=values)
    )


def record_pressed_post(tx: Tx, pressed: ClickOrigin) -> None:
    """A card whose post was never confirmed makes itself known when someone presses it."""
    if (channel := pressed.channel) and pressed.ts:
        tx.queue(_ADD, review_id=pressed.review_id, address=channel, channel=channel, ts=pressed.ts)


def is_duplicate_post(tx: Tx, pressed: ClickOrigin) -> bool:
    """Whether the card was posted again in this channel, since this post went unconfirmed."""
    return any(
        post.repeated and post.channel == pressed.channel and post.ts != pressed.ts
        for post in list_posts(tx, pressed.review_id)
    )


def delete_post(tx: Tx, post: Post) -> None:
    tx.execute(sa.delete(Post).where(Post.seq == post.seq))


def record_shown_digest(tx: Tx, post: Post, digest: str) -> None:
    """If another process wrote to it meanwhile, nobody knows whose write came last."""
    undisturbed = sa.update(Post).where(
        Post.seq == post.seq, Post.shown.is_not_distinct_from(post.shown)
    )
    if tx.value(undisturbed.values(shown=digest).returning(Post.seq)) is None:
        request_redraw(tx, post)


def mark_stale(tx: Tx, post: Post) -> None:
    """Its next showing will not be skipped as needless."""
    tx.execute(sa.update(Post).where(Post.seq == post.seq).values(shown=secrets.token_hex(8)))


def request_redraw(tx: Tx, post: Post) -> None:
    mark_stale(tx, post)
    jobs.enqueue(tx, jobs.Kind.CARD, post.review_id)


def set_delivery_error(tx: Tx, review_id: str, error: str | None) -> None:
    """Records why a review's card could not be posted. None records that it now has been."""
    table = reviews.table_of(review_id)
    changed = table.review_id == review_id, table.delivery_error.is_distinct_from(error)
    tx.execute(sa.update(table).where(*changed).values(delivery_error=error))


def post_or_update(slack: SlackClient, job: JobRow) -> None:
    database = slack.engine.database
    with database.snapshot() as tx:
        card = read_card(tx, slack.engine, job.key)
        known = list_posts(tx, job.key)
    if card.previewing:
        return
    if [post for post in known if not post.ts and _find_unconfirmed_post(slack, post)]:
        with database.transaction() as tx:
            known = list_posts(tx, job.key)
    confirmed = [post for post in known if post.ts]
    unconfirmed = {post.address for post in known if not post.ts}

    steps: list[tuple[str, Callable[[], None]]] = [
        (post.address, partial(_update, slack, card, post)) for post in confirmed
    ]
    if card.is_open or card.is_sequel:
        wanted = slack.addresses(card.tenant, card.groups + card.escalated_to * card.is_open)
        missing = [each for each in wanted if each not in {post.address for post in confirmed}]
        steps += [
            (address, partial(_post, slack, job, card, address, address in unconfirmed))
            for address in missing
        ]
    # Trouble in one channel must not keep the card from another.
    waits, troubles = [], {}
    for address, step in steps:
        try:
            step()
        except WaitForTurn as wait:
            waits.append(wait)
        except (SlackRefused, SlackUnavailable) as error:
            troubles[address] = error

    if troubles or (not waits and (steps or card.is_open)):
        _record_delivery_errors(slack, card, troubles)
    if waits:
        raise min(waits, key=lambda wait: wait.delay)
    # A refusal is tried again while it matters, so that inviting the app is all the mending needed.
    for trouble in troubles.values():
        if card.is_open or isinstance(trouble, SlackUnavailable):
            raise jobs.RetryLater(str(trouble))


def _find_unconfirmed_post(slack: SlackClient, unconfirmed: SlackPostRow) -> bool:
    """Looks for a post whose reply was lost, if the app has been allowed to read the channel."""
    review_id, address = unconfirmed.review_id, unconfirmed.address
    try:
        recent = slack.api.read("conversations.history", channel=address)["messages"]
        bot_id = slack.people.workspace["bot_id"]
    except (SlackRefused, jobs.RetryLater):
        return False
    ours = [
        each for each in recent if each.get("bot_id") == bot_id and is_card_for(each, review_id)
    ]
    with slack.engine.database.transaction() as tx:
        for message in ours:
            confirm_post(tx, review_id, address, address, message["ts"])
    return bool(ours)


def _update(slack: SlackClient, card: Card, post: SlackPostRow) -> None:
    database = slack.engine.database
    content = slack.draw(card, post.address, repeated=post.repeated)
    if digest_of(content) == post.shown:
        return
    try:
        # A large purge must not hold up the cards that people are answering.
        with client.wait_for_turn(database, client.UPDATE_LANE, urgent=not card.is_purged):
            slack.api.write("chat.update", channel=post.channel, ts=post.ts, **content)
    except SlackUnavailable:
        with database.transaction() as tx:
            mark_stale(tx, post)
        raise
    except SlackRefused as error:
        if error.code not in MESSAGE_GONE_CODES:
            raise
        with database.transaction() as tx:
            delete_post(tx, post)
            jobs.enqueue(tx, jobs.Kind.CARD, card.review_id)
        return
    with database.transaction() as tx:
        record_shown_digest(tx, post, digest_of(content))


def _post(slack: SlackClient, job: JobRow, card: Card, address: str, repeated: bool) -> None:
    database = slack.engine.database
    with client.wait_for_turn(database, SlackLane.of_posts(address)):
        content = slack.draw(card, address, repeated=repeated)
        with database.transaction() as tx:
            jobs.check(tx, job)
            record_intent(tx, card.review_id, address)
        try:
            posted = slack.post(address, content)
        except (SlackRefused, SlackRateLimited):
            if not repeated:
                with database.transaction() as tx:
                    delete_intent(tx, card.review_id, address)
            raise
    # Even if the lease is lost by now: the message exists, and must be kept up to date.
    with database.transaction() as tx:
        where = address, posted["channel"], posted["ts"]
        confirm_post(tx, card.review_id, *where, shown=digest_of(content), repeated=repeated)
        try:
            jobs.check(tx, job)
        except jobs.LeaseLost:
            jobs.enqueue(tx, jobs.Kind.CARD, card.review_id)


def _record_delivery_errors(
    slack: SlackClient, card: Card, troubles: dict[str, SlackRefused | SlackUnavailable]
) -> None:
    problems = [f"The card did not reach {address}. {why}" for address, why in troubles.items()]
    if card.is_open:
        groups = slack.engine.policies.for_tenant(card.tenant).groups
        mailed = [name for name, group in groups.items() if group.email]
        problems += [
            f"The group {group} has no `slack_channel` in the policy, so it was not told."
            for group in card.groups
            if not (group in mailed or slack.addresses(card.tenant, [group]))
        ]
    error = " ".join(problems) or None
    with slack.engine.database.transaction() as tx:
        if reviews.get_by_id(tx, card.review_id).delivery_error == error:
            return
        set_delivery_error(tx, card.review_id, error)
    for address, why in troubles.items():
        if isinstance(why, SlackRefused):
            with slack.engine.database.transaction() as tx:
                title = f"Cards cannot be delivered to {address}"
                raise_alert(tx, card.tenant, title, f"{why} See `hitl doctor`.")


def show_processing(slack: SlackClient, origin: ClickOrigin) -> None:
    database = slack.engine.database
    with database.transaction() as tx:
        if not (origin.response_url and clicks.unhandled(tx, origin.review_id)):
            return
        record_pressed_post(tx, origin)
    with database.snapshot() as tx:
        card = read_card(tx, slack.engine, origin.review_id)
        pressed = [each for each in list_posts(tx, origin.review_id) if each.ts == origin.ts]
    for post in pressed:
        content = slack.draw(card, post.address, repeated=post.repeated)
        if digest_of(content) == post.shown:
            continue
        try:
            slack.api.respond(origin.response_url, replace_original=True, **content)
        finally:
            # A worker may have written the decision just before we wrote this.
            with database.transaction() as tx:
                request_redraw(tx, post)
