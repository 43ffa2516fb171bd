from dataclasses import dataclass, field
from typing import Literal

Limit = Literal["disk", "memory", "processes", "time"]


@dataclass(frozen=True, kw_only=True)
class SandboxResult:
    """How a program ended."""

    exit_code: int
    """128 plus the signal's number if it was killed."""
    stdout: str
    stderr: str
    truncated: bool = False
    """A stream was cut at 1 MiB, or an output was left out for being larger than the disk."""
    exceeded: tuple[Limit, ...] = ()
    """The limits that it was seen to reach."""
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """Those of `outputs` that it left as regular files."""
    refused: tuple[str, ...] = ()
    """Each `host:port` that the proxy kept it from."""

    @property
    def timed_out(self) -> bool:
        return "time" in self.exceeded
