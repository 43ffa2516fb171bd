"""The workers' side of Slack.

JOINED: What `hitl doctor` asks of Slack. It needs no extra scope, and leaves nothing to be seen.
"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial

from hitl import jobs
from hitl.channels.log_channel import deliver_alert
from hitl.channels.slack import handle_click, notices, post_card, reminders
from hitl.channels.slack.client import (
    SCOPES,
    SlackApi,
    SlackClient,
    SlackRefused,
    get_header,
    socket_url,
)
from hitl.channels.slots import SlotLimit
from hitl.engine import Engine
from hitl.errors import ConfigError
from hitl.jobs import Kind, RetryLater
from hitl.settings import Settings
from hitl.store.tables import JobRow

_HANDLERS = {
    Kind.CLICK: handle_click.handle,
    Kind.CARD: post_card.post_or_update,
    Kind.REMINDER: reminders.send_reminder,
    Kind.ESCALATION: reminders.send_escalation,
    Kind.ERASE_NOTICE: notices.erase_notice,
}


class SlackChannel:
    def __init__(self, engine: Engine, settings: Settings, slots: int) -> None:
        self._slack = SlackClient.open(engine, settings)
        self._database = engine.database
        self._share = SlotLimit(engine.database, slots // 2, "Slack")

    def __call__(self, job: JobRow) -> None:
        slot = nullcontext() if job.kind == Kind.CLICK else self._share.slot()
        with self._share.putting_off(job), slot:
            self._do(job)

    def _do(self, job: JobRow) -> None:
        if job.kind == Kind.ALERT:
            deliver_alert(self._database, job, partial(notices.post_alert, self._slack))
            return
        if job.kind == Kind.SUMMARY:
            notices.post_summary(self._slack, job)
            return
        _HANDLERS[Kind(job.kind)](self._slack, job)
        with self._database.transaction() as tx:
            jobs.finish(tx, job)


def check_setup(settings: Settings, channel_ids: Iterable[str]) -> list[str]:
    """Each gives a cause and its remedy."""
    found = []
    if settings.slack_app_token:
        try:
            socket_url(settings)
        except ConfigError as error:
            found.append(str(error))
        except RetryLater as error:
            found.append(f"SLACK_APP_TOKEN could not be checked. {error}")
    elif not settings.slack_signing_secret:
        found.append(
            "SLACK_SIGNING_SECRET is not set, so every click is refused. "
            "Copy it from the app's Basic Information page, "
            "or set SLACK_APP_TOKEN for Socket Mode."
        )
    if not settings.slack_bot_token:
        return [
            *found,
            "SLACK_BOT_TOKEN is not set, so no card is posted. "
            "Copy the Bot User OAuth Token from the app's Install App page.",
        ]
    try:
        found.extend(_ask_slack(SlackApi(settings), channel_ids))
    except ConfigError as error:
        found.append(str(error))
    except SlackRefused as error:
        found.append(f"SLACK_BOT_TOKEN does not work. {error}")
    except RetryLater as error:
        found.append(f"{error} Check the network and SLACK_API_URL, and try again.")
    return found


def _ask_slack(api: SlackApi, channel_ids: Iterable[str]) -> Iterator[str]:
    bot = api.read("auth.test")
    granted = {scope.strip() for scope in get_header(bot.headers, "x-oauth-scopes").split(",")}
    if missing := [scope for scope in SCOPES if scope not in granted]:
        yield (
            f"The Slack app lacks the bot scopes {', '.join(missing)}. "
            "Add them on its OAuth & Permissions page, and install it again."
        )
    if "chat:write" in missing:
        return
    for channel in dict.fromkeys(channel_ids):
        try:
            # Reading about a channel takes two more scopes. A whisper to ourselves takes none.
            api.write("chat.postEphemeral", channel=channel, user=bot["user_id"], text="A check.")
        except SlackRefused as error:
            yield f"The app cannot post in {channel}. {error}"
