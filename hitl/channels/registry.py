"""Lists the channels, and gives each of their jobs to the right one.

CONTRIBUTING.md has the recipe for adding a channel.
"""

from hitl.channels.email.channel import EmailChannel
from hitl.channels.fallback import finish_without_posting
from hitl.channels.protocol import Channel
from hitl.channels.slack.channel import SlackChannel
from hitl.channels.webhook.channel import WebhookChannel
from hitl.engine import Engine
from hitl.errors import ConfigError
from hitl.settings import Settings
from hitl.store.tables import JobRow

CHANNELS: list[type[Channel]] = [WebhookChannel, EmailChannel, SlackChannel]


class ChannelDispatcher:
    """Runs notification jobs. Call it with a job, and it passes the job to the right channels."""

    def __init__(self, engine: Engine, settings: Settings, slots: int = 8) -> None:
        """`slots` is the number of jobs that this process runs at once."""
        self._database = engine.database
        self._channels = [channel(engine, settings, slots) for channel in CHANNELS]
        self._owners = {
            kind.name: channel for channel in self._channels for kind in channel.job_kinds()
        }
        finishers = [channel for channel in self._channels if channel.finishes_shared_jobs]
        if len(finishers) > 1:
            raise ConfigError("Only one channel may set `finishes_shared_jobs`.")
        self._finisher = next(iter(finishers), None)

    def __call__(self, job: JobRow) -> None:
        if owner := self._owners.get(job.kind):
            owner.handle(job)
            return
        for channel in self._channels:
            channel.plan(job)
        if self._finisher:
            self._finisher.handle(job)
        else:
            finish_without_posting(self._database, job)
