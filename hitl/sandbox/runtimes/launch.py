from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from hitl.sandbox.bounds import Bounds
from hitl.sandbox.janitor import Janitor
from hitl.sandbox.result import Limit

Mounts = Mapping[PurePath, Path]
"""What is shared read-only, by where it appears inside."""


@dataclass(frozen=True)
class Launch:
    command: list[str]
    exceeded: Callable[[], set[Limit]]
    """Asked when the command has ended or is out of time."""
    remedy: str
    """What is most likely wrong if it does not start."""
    env: Mapping[str, str] | None = None
    """For the runtime, not the program."""


Runtime = Callable[[Bounds, list[str], Mounts, Janitor], Launch]
"""It raises `SandboxError` if it is missing or cannot enforce a limit."""
