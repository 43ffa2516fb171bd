from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Preview:
    """What a call would change, for its reviewers. A tool's preview hook returns one."""

    summary: str
    """One line, like "Refund $80.00 on A-100"."""
    before: Any = None
    """Only what must not change: it is read again just before the call runs."""
    after: Any = None
