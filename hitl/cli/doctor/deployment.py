"""What the checks look at."""

from dataclasses import dataclass
from datetime import timedelta

from hitl.app import App
from hitl.policy import Policies
from hitl.settings import Settings


@dataclass(frozen=True)
class Deployment:
    """`app` and `policies` are None if they cannot be loaded."""

    settings: Settings
    app: App | None
    policies: Policies | None
    under_dev: bool

    @property
    def silence(self) -> timedelta:
        """A process that has said nothing for this long is taken for dead."""
        return max(self.settings.lease, 3 * self.settings.sweep)
