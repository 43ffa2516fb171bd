"""Whether a tool's firing rate is out of line with its recent days. Pure."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

FACTOR = 2
BACK_WITHIN = 1.5
LEAST_CALLS = 30
"""In the earlier days, and in the day that is said to have halved or doubled."""
LEAST_SILENT_CALLS = 10
SURPRISE = 14
"""Chance gives a G statistic this large about once in 5,000 tries."""
# A day on which the gate never fired is a precedent only if that was unlikely to be chance.
_PRECEDENT_SURPRISE = 7


class Shift(StrEnum):
    SILENT = auto()
    HALVED = auto()
    DOUBLED = auto()


@dataclass(frozen=True)
class Count:
    fired: int = 0
    calls: int = 0

    @classmethod
    def sum(cls, counts: Iterable["Count"]) -> "Count":
        each = list(counts)
        return cls(sum(one.fired for one in each), sum(one.calls for one in each))

    @property
    def rate(self) -> float:
        return self.fired / self.calls if self.calls else 0


@dataclass(frozen=True)
class Record:
    """One tool's calls."""

    today: Count
    """In the last 24 hours."""
    usual: Count
    """In the seven days before."""
    ordinary_days: Sequence[Count]
    """Those of the seven that show how much it varies when nothing is wrong."""
    latest: Count
    """Today's, under the policy that judged its last call."""
    before_deploy: Count | None = None
    """All the others, if that policy is new today."""

    def shift(self) -> Shift | None:
        if self.deploy_silenced_it:
            return Shift.SILENT
        today, usual = self.today, self.usual
        if _is_silent(today, usual) and not any(
            day.fired == 0 and _surprise(day, usual) >= _PRECEDENT_SURPRISE
            for day in self.ordinary_days
        ):
            return Shift.SILENT
        if min(today.calls, usual.calls) < LEAST_CALLS:
            return None
        if _surprise(today, usual) < SURPRISE * _dispersion(self.ordinary_days):
            return None
        if today.rate * FACTOR <= usual.rate:
            return Shift.HALVED
        return Shift.DOUBLED if today.rate >= usual.rate * FACTOR else None

    @property
    def deploy_silenced_it(self) -> bool:
        return self.before_deploy is not None and _is_silent(self.latest, self.before_deploy)

    def is_over(self, shift: Shift) -> bool:
        """The rate must come well back from the line, or one that stays near it would flap."""
        now = self.latest if shift is Shift.SILENT else self.today
        if now.calls < LEAST_SILENT_CALLS or self.shift() is shift:
            return False
        if shift is Shift.DOUBLED:
            return now.rate <= self.usual.rate * BACK_WITHIN
        return now.rate * BACK_WITHIN >= self.usual.rate


def _is_silent(now: Count, before: Count) -> bool:
    enough = now.calls >= LEAST_SILENT_CALLS and before.calls >= LEAST_CALLS
    return enough and now.fired == 0 and _surprise(now, before) >= SURPRISE


def _surprise(*counts: Count) -> float:
    """The G statistic against the idea that they all have one rate."""
    rate = Count.sum(counts).rate
    return 2 * sum(
        seen * math.log(seen / (each.calls * chance))
        for each in counts
        for seen, chance in ((each.fired, rate), (each.calls - each.fired, 1 - rate))
        if seen
    )


def _dispersion(days: Sequence[Count]) -> float:
    """How many times more the days differ from each other than chance would make them."""
    return max(_surprise(*days) / (len(days) - 1), 1) if len(days) > 1 else 1
