"""A sandbox's limits and results, for reviewers and for the model."""

from collections.abc import Iterator
from typing import Any

from hitl.sandbox.bounds import Bounds
from hitl.sandbox.result import SandboxResult

# Both streams then fit in a tool's result, unless they are full of what JSON escapes.
_STREAM_CHARS = 30_000


def limits_of(bounds: Bounds) -> str:
    hosts = ", ".join(bounds.allow_hosts)
    parts = [
        f"{bounds.cpus:g} CPU",
        f"{bounds.memory_mb:,} MB of memory",
        f"{bounds.disk_mb:,} MB of disk",
        f"{bounds.processes:,} processes",
        f"{bounds.timeout:g} s",
    ]
    reach = f"network only to {hosts}" if hosts else "no network"
    reads = f"; may read {', '.join(map(str, bounds.read_only))}" * bool(bounds.read_only)
    return f"{', '.join(parts)}; {reach}{reads}"


def runtime_of(bounds: Bounds) -> str:
    details = ", ".join(filter(None, [bounds.image, bounds.oci_runtime]))
    return f"{bounds.runtime} ({details})" if details else bounds.runtime


def for_the_model(bounds: Bounds, done: SandboxResult) -> dict[str, Any]:
    notes = " ".join(_notes(bounds, done))
    return {
        "exit_code": done.exit_code,
        **({"notes": notes} if notes else {}),
        "stderr": done.stderr[-_STREAM_CHARS:],
        "stdout": done.stdout[:_STREAM_CHARS],
    }


def _notes(bounds: Bounds, done: SandboxResult) -> Iterator[str]:
    reached = {
        "time": f"It was killed at the limit of {bounds.timeout:g} s.",
        "memory": f"It reached the limit of {bounds.memory_mb:,} MB of memory.",
        "processes": f"It reached the limit of {bounds.processes:,} processes and threads.",
        "disk": f"It filled its {bounds.disk_mb:,} MB of disk.",
    }
    yield from (reached[limit] for limit in done.exceeded)
    if done.refused:
        yield f"It was not allowed to reach {', '.join(done.refused)}."
    if max(len(done.stdout), len(done.stderr)) > _STREAM_CHARS:
        yield f"Its output was cut to {_STREAM_CHARS:,} characters a stream. Print less."
