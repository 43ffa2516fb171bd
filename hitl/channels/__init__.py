"""Where people are asked and told. The engine reaches them only through job rows."""

from collections.abc import Callable

from hitl.channels.email.channel import EmailChannel
from hitl.channels.log_channel import LogChannel
from hitl.channels.webhook.channel import WebhookChannel
from hitl.engine import Engine
from hitl.settings import Settings
from hitl.store.tables import JobRow

Channel = Callable[[JobRow], None]
"""Does and finishes a claimed job that tells people or a webhook something, or brings a click."""


def open_channel(engine: Engine, settings: Settings, slots: int = 8) -> Channel:
    """`slots` is how many jobs this process does at once."""
    people = EmailChannel(engine, settings, slots, _chat(engine, settings, slots))
    return WebhookChannel(engine, settings, slots, people)


def _chat(engine: Engine, settings: Settings, slots: int) -> Channel:
    if not settings.slack_bot_token:
        return LogChannel(engine)
    from hitl.channels.slack.channel import SlackChannel

    return SlackChannel(engine, settings, slots)


__all__ = ["Channel", "LogChannel", "open_channel"]
