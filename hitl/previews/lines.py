"""Diffs of long text. Past a budget they only get coarser: a change is never left out."""

import re
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate, takewhile
from operator import eq

from hitl.previews.model import Line, Mark

LONG_CHARS = 100

_CONTEXT_LINES = 2
_CONTEXT_CHARS = 30
_LONG_LINE_CHARS = 200
_WORD = re.compile(r"\w{1,24}\s?|.", re.DOTALL)


class Differ:
    """One for a whole comparison, since they share its budget."""

    def __init__(self) -> None:
        self.steps = 500_000

    def of_lines(self, old: Sequence[str], new: Sequence[str]) -> Iterator[Line]:
        done = 0
        for start, end, new_start, new_end in self._changes(old, new):
            yield from _unchanged(old[done:start], after_change=done > 0 or new_start > start)
            removed, added = old[start:end], new[new_start:new_end]
            if len(removed) == len(added) == 1 and len(removed[0]) > _LONG_LINE_CHARS:
                yield from self.of_line(removed[0], added[0])
            else:
                yield from (Line(Mark.REMOVED, _with_end_shown(each)) for each in removed)
                yield from (Line(Mark.ADDED, _with_end_shown(each)) for each in added)
            done = end
        yield from _unchanged(old[done:], after_change=True, before_change=False)

    def of_line(self, old: str, new: str) -> Iterator[Line]:
        """Each change, with a few words around it."""
        done = 0
        for start, end, new_start, new_end in self._passages(old, new):
            lead = old[max(start - _CONTEXT_CHARS, 0) : start]
            trail = old[end : end + _CONTEXT_CHARS]
            if start > len(lead):
                lead = lead.partition(" ")[2] or lead
            if end + len(trail) < len(old):
                trail = trail.rpartition(" ")[0] or trail
            if skipped := start - len(lead) - done:
                yield _gap(skipped, "character")
            yield Line(Mark.REMOVED, _with_end_shown(lead + old[start:end] + trail))
            yield Line(Mark.ADDED, _with_end_shown(lead + new[new_start:new_end] + trail))
            done = end + len(trail)
        if done < len(old):
            yield _gap(len(old) - done, "character")

    def _passages(self, old: str, new: str) -> list[list[int]]:
        """Where they differ, in characters. Changes whose contexts would meet are one."""
        head, tail = _shared_ends(old, new)
        words = [_WORD.findall(each[head : len(each) - tail]) for each in (old, new)]
        at, new_at = (list(accumulate(map(len, each), initial=head)) for each in words)
        passages: list[list[int]] = []
        for start, end, new_start, new_end in self._changes(*words):
            if passages and at[start] - passages[-1][1] <= 2 * _CONTEXT_CHARS:
                passages[-1][1::2] = at[end], new_at[new_end]
            else:
                passages.append([at[start], at[end], new_at[new_start], new_at[new_end]])
        return passages

    def _changes(self, old: Sequence[str], new: Sequence[str]) -> Iterator[list[int]]:
        head, tail = _shared_ends(old, new)
        matcher = _Matcher(self, old[head : len(old) - tail], new[head : len(new) - tail])
        for tag, *places in matcher.get_opcodes():
            if tag != "equal":
                yield [head + each for each in places]


class _Matcher(SequenceMatcher[str]):
    """difflib takes cubic time at worst. This finds no more matches once the budget is spent."""

    def __init__(self, differ: Differ, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__(None, old, new)
        self._differ, self._end = differ, len(old)
        places: dict[str, list[int]] = vars(self)["b2j"]
        self._costs = list(accumulate((len(places.get(each, ())) + 1 for each in old), initial=0))

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        cost = self._costs[self._end if ahi is None else ahi] - self._costs[alo]
        if cost > self._differ.steps:
            return Match(alo, blo, 0)
        self._differ.steps -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)


def _shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    head = sum(takewhile(bool, map(eq, old, new)))
    return head, sum(takewhile(bool, map(eq, reversed(old[head:]), reversed(new[head:]))))


def _unchanged(
    lines: Sequence[str], *, after_change: bool, before_change: bool = True
) -> Iterator[Line]:
    first, last = _CONTEXT_LINES * after_change, len(lines) - _CONTEXT_LINES * before_change
    if last - first <= 1:
        first = last = len(lines)
    yield from (Line(Mark.SAME, each) for each in lines[:first])
    if first < last:
        yield _gap(last - first, "line")
    yield from (Line(Mark.SAME, each) for each in lines[last:])


def _gap(count: int, unit: str) -> Line:
    return Line(Mark.GAP, f"{count:,} unchanged {unit}{'s' * (count != 1)}")


def _with_end_shown(text: str) -> str:
    """Or a line that only gained a space would read the same."""
    bare = text.rstrip(" \t")
    return bare + text[len(bare) :].replace(" ", "␣").replace("\t", "⇥")
