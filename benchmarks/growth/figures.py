"""What a part found, and how that is held to a target."""

from typing import NamedTuple

from rich.table import Table

from benchmarks.compare.measuring import p50_and_p99_ms
from benchmarks.compare.targets import number

_VERDICTS = {True: "met", False: "[bold red]MISSED", None: ""}


class Figure(NamedTuple):
    name: str
    value: str
    target: str = ""
    met: bool | None = None


def none_of(name, count):
    return Figure(name, f"{count:,}", "none", count == 0)


def ratio(name, small, large, unit, most=None):
    times = large / small
    value = f"{number(small)} → {number(large)} {unit}, {times:.2f} times"
    return (
        Figure(name, value, f"at most {most} times", times <= most) if most else Figure(name, value)
    )


def delay(name, before, during, most_ms):
    """Of two series of seconds."""
    (p50, p99), (new_p50, new_p99) = map(p50_and_p99_ms, (before, during))
    yield Figure(f"{name}, p50", f"{number(p50)} → {number(new_p50)} ms")
    yield Figure(
        f"{name}, p99",
        f"{number(p99)} → {number(new_p99)} ms ({len(before)} and {len(during)} samples)",
        f"at most {most_ms:,.0f} ms more",
        new_p99 - p99 <= most_ms,
    )


def table(title, figures):
    shown = Table("", "Measured", "Target", "", title=title)
    for figure in figures:
        shown.add_row(figure.name, figure.value, figure.target, _VERDICTS[figure.met])
    return shown
