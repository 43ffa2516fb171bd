"""Posts a review's card in Slack, and keeps every message that shows it up to date.

A post's row is committed before the message is sent, and gets its `ts` when Slack confirms it.
A row without one therefore means that a message may exist whose reply was lost.
"""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.channels.slack.client import (
    PostedMessage,
    SlackClient,
    SlackRateLimited,
    SlackRefused,
    SlackUnavailable,
)
from hitl.channels.slack.interactions import ClickOrigin
from hitl.channels.slack.render import is_card_for
from hitl.channels.slots import WaitForTurn
from hitl.errors import HitlError
from hitl.records import clicks, reviews
from hitl.store.tables import JobRow, SlackPostRow
from hitl.store.transaction import Tx
from hitl.text import digest_of
from hitl.views import Card, read_card

_LIST = sa.select(SlackPostRow).filter_by(review_id=sa.bindparam("id")).order_by(SlackPostRow.seq)
_ADD = insert(SlackPostRow).on_conflict_do_nothing()


def post_or_update(slack: SlackClient, job: JobRow) -> None:
    """Does a card job: updates the review's messages, and posts in the channels that lack one."""
    with slack.database.snapshot() as tx:
        card = read_card(tx, slack.engine, job.key)
        posts = list_posts(tx, job.key)
    if card.previewing:
        return
    if [post for post in posts if not post.ts and _confirm_from_history(slack, post)]:
        with slack.database.transaction() as tx:
            posts = list_posts(tx, job.key)
    confirmed = {post.address for post in posts if post.ts}
    unconfirmed = {post.address for post in posts if not post.ts}

    steps: list[tuple[str, Callable[[], None]]] = [
        (post.address, partial(_update, slack, card, post)) for post in posts if post.ts
    ]
    if card.is_open or card.follows_earlier_card:
        addresses = slack.addresses(card.tenant, card.groups + card.escalated_to * card.is_open)
        steps += [
            (address, partial(_post, slack, job, card, address, address in unconfirmed))
            for address in addresses
            if address not in confirmed
        ]
    # An error in one channel must not keep the card from the other channels.
    waits, errors = [], dict[str, HitlError]()
    for address, step in steps:
        try:
            step()
        except WaitForTurn as wait:
            waits.append(wait)
        except (SlackRefused, SlackUnavailable) as error:
            errors[address] = error

    if errors or (not waits and (steps or card.is_open)):
        _record_delivery_errors(slack, card, errors)
    if waits:
        raise min(waits, key=lambda wait: wait.delay)
    # A refusal is retried while the review is open, so inviting the app is enough to fix it.
    for failure in errors.values():
        if card.is_open or isinstance(failure, SlackUnavailable):
            raise jobs.RetryLater(str(failure))


def show_processing(slack: SlackClient, origin: ClickOrigin) -> None:
    """Marks a pressed card as processing, from the web process, while its click still waits."""
    with slack.database.transaction() as tx:
        if not (origin.response_url and clicks.unhandled(tx, origin.review_id)):
            return
        record_pressed_post(tx, origin)
    with slack.database.snapshot() as tx:
        card = read_card(tx, slack.engine, origin.review_id)
        pressed = [post for post in list_posts(tx, origin.review_id) if post.ts == origin.ts]
    for post in pressed:
        message = slack.render_card(card, post.address, repeated=post.repeated)
        if digest_of(message) == post.shown:
            continue
        try:
            slack.api.respond(origin.response_url, replace_original=True, **message)
        finally:
            # This may have overwritten a decision that a worker had just shown.
            with slack.database.transaction() as tx:
                _enqueue_update(tx, post)


def list_posts(tx: Tx, review_id: str) -> list[SlackPostRow]:
    """Returns a review's posts, oldest first, including those that Slack has not confirmed."""
    return tx.all(_LIST, id=review_id)


def record_pressed_post(tx: Tx, origin: ClickOrigin) -> None:
    """Stores the message that was pressed, which is unknown if Slack never confirmed its post."""
    if (channel := origin.channel) and origin.ts:
        tx.queue(_ADD, review_id=origin.review_id, address=channel, channel=channel, ts=origin.ts)


def is_duplicate_post(tx: Tx, origin: ClickOrigin) -> bool:
    """Returns whether the pressed message went unconfirmed, and so the card was posted again."""
    return any(
        post.repeated and post.channel == origin.channel and post.ts != origin.ts
        for post in list_posts(tx, origin.review_id)
    )


def set_delivery_error(tx: Tx, review_id: str, error: str | None) -> None:
    """Records why a review's card could not be posted. None records that it now has been."""
    table = reviews.ReviewKind.of(review_id).table
    changed = table.review_id == review_id, table.delivery_error.is_distinct_from(error)
    tx.execute(sa.update(table).where(*changed).values(delivery_error=error))


def _post(slack: SlackClient, job: JobRow, card: Card, address: str, repeated: bool) -> None:
    with slack.rate_limit(address):
        message = slack.render_card(card, address, repeated=repeated)
        with slack.database.transaction() as tx:
            jobs.check(tx, job)
            tx.queue(_ADD, review_id=card.review_id, address=address, channel=address)
        try:
            posted = slack.post(address, message)
        except (SlackRefused, SlackRateLimited):
            if not repeated:
                with slack.database.transaction() as tx:
                    _delete_unconfirmed(tx, card.review_id, address)
            raise
    # The post is recorded even if the lease is lost, since its message must be kept up to date.
    with slack.database.transaction() as tx:
        _confirm(tx, card.review_id, address, posted, shown=digest_of(message), repeated=repeated)
        try:
            jobs.check(tx, job)
        except jobs.LeaseLost:
            jobs.enqueue(tx, jobs.Kind.CARD, card.review_id)


def _update(slack: SlackClient, card: Card, post: SlackPostRow) -> None:
    message = slack.render_card(card, post.address, repeated=post.repeated)
    if (digest := digest_of(message)) == post.shown:
        return
    try:
        # A large purge must not hold up the cards that people are answering.
        exists = slack.update(post.channel, str(post.ts), message, urgent=not card.is_purged)
    except SlackUnavailable:
        with slack.database.transaction() as tx:
            _mark_stale(tx, post)
        raise
    unchanged = sa.update(SlackPostRow).filter_by(seq=post.seq, shown=post.shown)
    with slack.database.transaction() as tx:
        if not exists:
            tx.execute(sa.delete(SlackPostRow).filter_by(seq=post.seq))
            jobs.enqueue(tx, jobs.Kind.CARD, card.review_id)
        elif tx.value(unchanged.values(shown=digest).returning(SlackPostRow.seq)) is None:
            # Another process updated the message meanwhile, and either update may have won.
            _enqueue_update(tx, post)


def _confirm_from_history(slack: SlackClient, post: SlackPostRow) -> bool:
    """Looks for an unconfirmed post in its channel's history, and returns whether it is there."""
    try:
        recent = slack.api.read("conversations.history", channel=post.address)["messages"]
        bot_id = slack.users.workspace["bot_id"]
    except (SlackRefused, jobs.RetryLater):  # The scope to read a channel is optional.
        return False
    own_messages = (message for message in recent if message.get("bot_id") == bot_id)
    cards = [message for message in own_messages if is_card_for(message, post.review_id)]
    with slack.database.transaction() as tx:
        for message in cards:
            _confirm(tx, post.review_id, post.address, PostedMessage(post.address, message["ts"]))
    return bool(cards)


def _confirm(tx: Tx, review_id: str, address: str, posted: PostedMessage, **values: Any) -> None:
    _delete_unconfirmed(tx, review_id, address)
    values["address"] = address
    tx.execute(
        insert(SlackPostRow)
        .values(review_id=review_id, channel=posted.channel, ts=posted.ts, **values)
        .on_conflict_do_update(index_elements=["review_id", "channel", "ts"], set_=values)
    )


def _delete_unconfirmed(tx: Tx, review_id: str, address: str) -> None:
    tx.execute(sa.delete(SlackPostRow).filter_by(review_id=review_id, address=address, ts=None))


def _mark_stale(tx: Tx, post: SlackPostRow) -> None:
    """Replaces a post's digest with a random one, so that its next update is not skipped."""
    tx.execute(sa.update(SlackPostRow).filter_by(seq=post.seq).values(shown=secrets.token_hex(8)))


def _enqueue_update(tx: Tx, post: SlackPostRow) -> None:
    _mark_stale(tx, post)
    jobs.enqueue(tx, jobs.Kind.CARD, post.review_id)


def _record_delivery_errors(slack: SlackClient, card: Card, errors: dict[str, HitlError]) -> None:
    """Stores on the review why its card did not arrive, and raises an alert for a new refusal."""
    problems = [f"The card did not reach {address}. {error}" for address, error in errors.items()]
    if card.is_open:
        groups = slack.engine.policies.for_tenant(card.tenant).groups
        mailed = [name for name, group in groups.items() if group.email]
        problems += [
            f"The group {group} has no `slack_channel` in the policy, so it was not told."
            for group in card.groups
            if not (group in mailed or slack.addresses(card.tenant, [group]))
        ]
    delivery_error = " ".join(problems) or None
    with slack.database.transaction() as tx:
        if reviews.get_by_id(tx, card.review_id).delivery_error == delivery_error:
            return
        set_delivery_error(tx, card.review_id, delivery_error)
    for address, error in errors.items():
        if isinstance(error, SlackRefused):
            with slack.database.transaction() as tx:
                title = f"Cards cannot be delivered to {address}"
                raise_alert(tx, card.tenant, title, f"{error} See `hitl doctor`.")
