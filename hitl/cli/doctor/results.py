"""What a check reports.

JOINED: What the checks look at.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import auto

from hitl.app import App
from hitl.policy import Policies
from hitl.schemas.enums import CaseInsensitiveEnum
from hitl.settings import Settings

_EXAMPLES = 3


class CheckStatus(CaseInsensitiveEnum):
    OK = auto()
    WARN = auto()
    FAIL = auto()
    SKIP = auto()


@dataclass(frozen=True)
class CheckResult:
    status: CheckStatus
    message: str
    """With a warning or a failure, it says how to mend it."""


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
    more = f" and {len(names) - _EXAMPLES:,} more" if len(names) > _EXAMPLES else ""
    return ", ".join(names[:_EXAMPLES]) + more


@dataclass(frozen=True)
class CheckContext:
    """`app` and `policies` are None if they cannot be loaded."""

    settings: Settings
    app: App | None
    policies: Policies | None
    under_dev: bool

    @property
    def silence(self) -> timedelta:
        """A process that has said nothing for this long is taken for dead."""
        return max(self.settings.lease, 3 * self.settings.sweep)
