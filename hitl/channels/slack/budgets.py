"""Posts one card for each budget in its rule's channel, and keeps the card up to date.

A grant or a revocation is shown at once. Other changes are gathered for `UPDATE_INTERVAL`, so
that a run of draws makes one update. The card's rows are `SlackPostRow`s with the budget's id.
"""

from contextlib import suppress
from datetime import timedelta

import sqlalchemy as sa
from slack_sdk.models.blocks import (
    ActionsBlock,
    Block,
    ButtonElement,
    ContextBlock,
    HeaderBlock,
    SectionBlock,
    TextObject,
)

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.channels.slack import post_card, render
from hitl.channels.slack.client import SlackClient, SlackRefused
from hitl.channels.slack.job_kinds import BUDGET_JOB
from hitl.channels.slack.render import Message, mrkdwn, paragraphs, plain_text
from hitl.errors import PolicyError
from hitl.records import budgets
from hitl.schemas.enums import DEFAULT_TENANT, BudgetStatus
from hitl.schemas.resources import Budget
from hitl.store.tables import JobRow, SlackPostRow
from hitl.store.transaction import Tx
from hitl.text import digest_of, single_line
from hitl.views.budgets import budgets_of, describe

# Slack allows about fifty updates a minute in all, and the reviews' cards need most of them.
UPDATE_INTERVAL = timedelta(seconds=10)


def schedule_update(slack: SlackClient, job: JobRow) -> None:
    """Runs a `BUDGET_CARD` job by scheduling a later update of the budget's Slack card."""
    with slack.database.transaction() as tx:
        _update_later(tx, job)


def post_or_update(slack: SlackClient, job: JobRow) -> None:
    """Runs the job that posts a budget's card in Slack, or updates the card if it exists."""
    with slack.database.snapshot() as tx:
        budget, is_revocable = state = _read(tx, job.key)
        posts = post_card.list_posts(tx, job.key)
    message = budget_message(budget, slack.settings.budget_url(job.key), is_revocable)
    try:
        shown = [_update(slack, budget, post, message) for post in posts if post.ts]
        if is_revocable and not any(shown):
            _post(slack, job, budget, message, was_tried=any(not post.ts for post in posts))
    except SlackRefused as error:
        with slack.database.transaction() as tx:
            detail = f"{budget.budget_id}: {error} See `hitl doctor`."
            raise_alert(tx, budget.tenant, "A budget's card cannot be delivered", detail)
        if is_revocable:
            raise jobs.RetryLater(str(error)) from error
    with slack.database.transaction() as tx:
        jobs.finish(tx, job)
        if _read(tx, job.key) != state:  # `_update_later` adds nothing while this job exists.
            _update_later(tx, job)


def budget_message(budget: Budget, url: str | None, is_revocable: bool) -> Message:
    title = f"Budget {budget.status.lower()}: {budget.tool}"
    used, *terms, status = map(single_line, describe(budget))
    if budget.status is not BudgetStatus.ACTIVE:
        terms.append(status)
    blocks: list[Block] = [
        HeaderBlock(text=plain_text(render.ellipsize(title, 150))),
        *paragraphs(used),
        *paragraphs("\n".join(terms)),
    ]
    if is_revocable:
        revoke = ButtonElement(
            text=plain_text("Revoke"),
            action_id=render.REVOKE_BUDGET,
            value=budget.budget_id,
            style="danger",
        )
        expiry = f"It expires {render.mrkdwn_time(budget.expires_at)}."
        blocks += [SectionBlock(text=mrkdwn(expiry)), ActionsBlock(elements=[revoke])]
    link: list[TextObject] = [mrkdwn(render.mrkdwn_link(url, "Open in the inbox"))] if url else []
    tenant = "" if budget.tenant == DEFAULT_TENANT else f" · tenant {budget.tenant}"
    ids = plain_text(budget.budget_id + tenant)
    blocks.append(ContextBlock(block_id=budget.budget_id, elements=[*link, ids]))
    return render.message_body(render.escape_mrkdwn(render.ellipsize(title, 300)), blocks)


def _read(tx: Tx, budget_id: str) -> tuple[Budget, bool]:
    """Returns a budget, and whether it is neither revoked nor expired, even if it is used up."""
    (budget,) = budgets_of(tx, [budgets.get(tx, budget_id)])
    return budget, budget.status is not BudgetStatus.REVOKED and tx.now < budget.expires_at


def _update_later(tx: Tx, job: JobRow) -> None:
    jobs.ensure(tx, BUDGET_JOB, job.key, tenant=job.tenant, due_at=tx.now + UPDATE_INTERVAL)


def _update(slack: SlackClient, budget: Budget, post: SlackPostRow, message: Message) -> bool:
    """Updates one of the card's messages, and returns whether it still exists."""
    if (digest := digest_of(message)) == post.shown:
        return True
    row = sa.update(SlackPostRow).filter_by(seq=post.seq)
    with slack.database.transaction() as tx:  # The update may succeed without a reply.
        tx.execute(row.values(shown=None))
    is_urgent = budget.status is BudgetStatus.REVOKED
    exists = slack.update(post.channel, str(post.ts), message, urgent=is_urgent)
    with slack.database.transaction() as tx:
        gone = sa.delete(SlackPostRow).filter_by(seq=post.seq)
        tx.execute(row.values(shown=digest) if exists else gone)
    return exists


def _post(
    slack: SlackClient, job: JobRow, budget: Budget, message: Message, *, was_tried: bool
) -> None:
    """Posts the card, unless an earlier post whose reply was lost is found in the channel."""
    addresses = []
    with suppress(PolicyError):  # A tenant with no policy has no channel.
        addresses = slack.addresses(budget.tenant, [budget.group])
    for address in addresses:
        if was_tried and (found := slack.find_posts(address, budget.budget_id)):
            with slack.database.transaction() as tx:
                post_card.confirm_post(tx, budget.budget_id, address, found[0])
                jobs.enqueue(tx, BUDGET_JOB, job.key, tenant=job.tenant)
            continue
        with slack.rate_limit(address):
            with slack.database.transaction() as tx:
                jobs.check(tx, job)
                post_card.begin_post(tx, budget.budget_id, address)
            posted = slack.post(address, message)
        with slack.database.transaction() as tx:
            post_card.confirm_post(tx, budget.budget_id, address, posted, shown=digest_of(message))
