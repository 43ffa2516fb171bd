"""The result of a sandbox run."""

from dataclasses import dataclass, field
from typing import Literal

Limit = Literal["disk", "memory", "processes", "time"]


@dataclass(frozen=True, kw_only=True)
class SandboxResult:
    """The exit code, output and files of a program that ran in a sandbox."""

    exit_code: int
    """The program's exit code, or 128 plus the signal's number if a signal killed it."""
    stdout: str
    stderr: str
    truncated: bool = False
    """Whether a stream was cut at 1 MiB, or an output file larger than the disk was left out."""
    exceeded: tuple[Limit, ...] = ()
    """The limits that the program is known to have reached."""
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The content of each path in `outputs` that the program left as a regular file."""
    refused: tuple[str, ...] = ()
    """Each `host:port` that the program tried to reach and the proxy refused."""

    @property
    def timed_out(self) -> bool:
        return "time" in self.exceeded
