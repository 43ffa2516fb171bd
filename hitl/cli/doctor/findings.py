"""What a check reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import auto

from hitl.schemas.enums import Word

_EXAMPLES = 3


class Status(Word):
    OK = auto()
    WARN = auto()
    FAIL = auto()
    SKIP = auto()


@dataclass(frozen=True)
class Finding:
    status: Status
    message: str
    """With a warning or a failure, it says how to mend it."""


Findings = Iterable[Finding]


def ok(message: str) -> Finding:
    return Finding(Status.OK, message)


def warn(message: str) -> Finding:
    return Finding(Status.WARN, message)


def fail(message: str) -> Finding:
    return Finding(Status.FAIL, message)


def skip(message: str) -> Finding:
    return Finding(Status.SKIP, message)


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _EXAMPLES:,} more" if len(names) > _EXAMPLES else ""
    return ", ".join(names[:_EXAMPLES]) + more
