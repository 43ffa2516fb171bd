"""Defines what a channel is. Most new channels subclass `SimpleChannel`, which builds on this.

The engine enqueues one job for each card, reminder, escalation, alert and summary, whichever
channels exist. These are the shared jobs. Every channel sees them in `plan`, and enqueues jobs of
its own to do the sending, so that no channel waits for another or is repeated by its retries.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hitl.engine.core import ChannelHooks, Engine
from hitl.engine.failed_jobs import FindOwner
from hitl.policy import Policies
from hitl.settings import Settings
from hitl.store.tables import JobRow
from hitl.store.transaction import Tx


@dataclass(frozen=True)
class ChannelJobKind:
    """A kind of job that belongs to one channel. `JobKind` explains the fields."""

    name: str
    priority: int
    find_owner: FindOwner | None = None
    alert_on_failure: bool = True


class Channel(ChannelHooks):
    """A way to reach people or programs. Every method does nothing by default.

    Every process imports the class and calls its class methods, so its module must not import a
    heavy library at the top. Only the workers of the `control` queue make an instance.
    """

    finishes_shared_jobs = False
    """Whether `handle` also gets the engine's own jobs for cards, reminders, alerts and the like.

    It gets each one after every channel's `plan` has seen it. Only one channel may set this.
    """

    def __init__(self, engine: Engine, settings: Settings, slots: int) -> None:
        """`slots` is the number of jobs that this process runs at once, for all channels."""
        self.engine = engine

    @classmethod
    def job_kinds(cls) -> Sequence[ChannelJobKind]:
        """Returns the kinds of job that this channel enqueues for itself and does in `handle`."""
        return ()

    @classmethod
    def require_settings(cls, settings: Settings, policies: Policies) -> None:
        """Raises `ConfigError` at start-up if the policy needs a setting that is missing."""

    @classmethod
    def delete_expired_rows(cls, tx: Tx) -> None:
        """Deletes the rows that this channel no longer needs. Beat calls it every ten minutes."""

    def plan(self, job: JobRow) -> None:
        """Enqueues this channel's jobs to send the card or other notice that `job` asks for.

        It may be called many times with the same `job`. It must use only the database, because the
        other channels wait for it.
        """

    def handle(self, job: JobRow) -> None:
        """Does and finishes a claimed job of one of this channel's `job_kinds`."""
