"""The input that the doctor's checks receive, and the results that they yield."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import auto

from hitl.app import App
from hitl.policy import Policies
from hitl.schemas.enums import CaseInsensitiveEnum
from hitl.settings import Settings

MIN_KEY_CHARS = 32
"""A secret key that is shorter than this gets a warning."""
_MAX_NAMES = 3


@dataclass(frozen=True)
class CheckContext:
    """The configuration under test. `app` and `policies` are None if they do not load."""

    settings: Settings
    app: App | None
    policies: Policies | None
    under_dev: bool

    @property
    def heartbeat_timeout(self) -> timedelta:
        """Returns how long a process may go without a heartbeat before it counts as dead."""
        return max(self.settings.lease, 3 * self.settings.sweep)


class CheckStatus(CaseInsensitiveEnum):
    OK = auto()
    WARN = auto()
    FAIL = auto()
    SKIP = auto()


@dataclass(frozen=True)
class CheckResult:
    status: CheckStatus
    message: str
    """What the check found. A warning or a failure also says how to fix the problem."""


CheckResults = Iterable[CheckResult]


def ok(message: str) -> CheckResult:
    return CheckResult(CheckStatus.OK, message)


def warn(message: str) -> CheckResult:
    return CheckResult(CheckStatus.WARN, message)


def fail(message: str) -> CheckResult:
    return CheckResult(CheckStatus.FAIL, message)


def skip(message: str) -> CheckResult:
    return CheckResult(CheckStatus.SKIP, message)


def list_briefly(names: Sequence[str]) -> str:
    """Joins the first few names with commas, and counts the rest."""
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more
