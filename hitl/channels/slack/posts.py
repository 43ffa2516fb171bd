"""Keeps track of the messages that show each review's card."""

import secrets
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from hitl import jobs
from hitl.channels.slack.click import Origin
from hitl.store.tables import SlackPostRow as Post
from hitl.store.tx import Tx

_OF = sa.select(Post).where(Post.review_id == sa.bindparam("id")).order_by(Post.seq)
_ADD = insert(Post).on_conflict_do_nothing()


def of(tx: Tx, review_id: str) -> list[Post]:
    """Oldest first, with those that Slack has not confirmed."""
    return tx.all(_OF, id=review_id)


def intend(tx: Tx, review_id: str, address: str) -> None:
    """Committed before posting, so that a lost reply or a crash leaves a trace."""
    tx.tell(_ADD, review_id=review_id, address=address, channel=address)


def drop_intent(tx: Tx, review_id: str, address: str) -> None:
    tx.execute(
        sa.delete(Post).where(
            Post.review_id == review_id, Post.address == address, Post.ts.is_(None)
        )
    )


def confirm(tx: Tx, review_id: str, address: str, channel: str, ts: str, **values: Any) -> None:
    drop_intent(tx, review_id, address)
    values["address"] = address
    tx.execute(
        insert(Post)
        .values(review_id=review_id, channel=channel, ts=ts, **values)
        .on_conflict_do_update(index_elements=["review_id", "channel", "ts"], set_=values)
    )


def adopt(tx: Tx, pressed: Origin) -> None:
    """A card whose post was never confirmed makes itself known when someone presses it."""
    if (channel := pressed.channel) and pressed.ts:
        tx.tell(_ADD, review_id=pressed.review_id, address=channel, channel=channel, ts=pressed.ts)


def is_twin(tx: Tx, pressed: Origin) -> bool:
    """Whether the card was posted again in this channel, since this post went unconfirmed."""
    return any(
        post.repeated and post.channel == pressed.channel and post.ts != pressed.ts
        for post in of(tx, pressed.review_id)
    )


def remove(tx: Tx, post: Post) -> None:
    tx.execute(sa.delete(Post).where(Post.seq == post.seq))


def note_shown(tx: Tx, post: Post, digest: str) -> None:
    """If another process wrote to it meanwhile, nobody knows whose write came last."""
    undisturbed = sa.update(Post).where(
        Post.seq == post.seq, Post.shown.is_not_distinct_from(post.shown)
    )
    if tx.value(undisturbed.values(shown=digest).returning(Post.seq)) is None:
        redraw(tx, post)


def doubt(tx: Tx, post: Post) -> None:
    """Its next showing will not be skipped as needless."""
    tx.execute(sa.update(Post).where(Post.seq == post.seq).values(shown=secrets.token_hex(8)))


def redraw(tx: Tx, post: Post) -> None:
    doubt(tx, post)
    jobs.enqueue(tx, jobs.Kind.CARD, post.review_id)
