"""Puts "processing" on a card from the web process, for when no worker is there to show more."""

from hitl.approvals import clicks
from hitl.channels.cards import read_card
from hitl.channels.slack import posts
from hitl.channels.slack.click import Origin
from hitl.channels.slack.client import Slack
from hitl.text import digest_of


def show(slack: Slack, origin: Origin) -> None:
    database = slack.engine.database
    with database.transaction() as tx:
        if not (origin.response_url and clicks.unhandled(tx, origin.review_id)):
            return
        posts.adopt(tx, origin)
    with database.snapshot() as tx:
        card = read_card(tx, slack.engine, origin.review_id)
        pressed = [each for each in posts.of(tx, origin.review_id) if each.ts == origin.ts]
    for post in pressed:
        content = slack.draw(card, post.address, repeated=post.repeated)
        if digest_of(content) == post.shown:
            continue
        try:
            slack.api.respond(origin.response_url, replace_original=True, **content)
        finally:
            # A worker may have written the decision just before we wrote this.
            with database.transaction() as tx:
                posts.redraw(tx, post)
