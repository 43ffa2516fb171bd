"""Diffs of long text. Past a budget they only get coarser: a change is never left out.

JOINED: Compares two JSON values.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate, takewhile
from operator import eq
from typing import Any

from hitl.previews.fallback import build_or_fall_back
from hitl.previews.model import DiffLine, DiffMark, FieldChange
from hitl.text import same_json

LONG_CHARS = 100

_CONTEXT_LINES = 2
_CONTEXT_CHARS = 30
_LONG_LINE_CHARS = 200
_WORD = re.compile(r"\w{1,24}\s?|.", re.DOTALL)


class TextDiffer:
    """One for a whole comparison, since they share its budget."""

    def __init__(self) -> None:
        self.steps = 500_000

    def of_lines(self, old: Sequence[str], new: Sequence[str]) -> Iterator[DiffLine]:
        done = 0
        for start, end, new_start, new_end in self._changes(old, new):
            yield from _unchanged(old[done:start], after_change=done > 0 or new_start > start)
            removed, added = old[start:end], new[new_start:new_end]
            if len(removed) == len(added) == 1 and len(removed[0]) > _LONG_LINE_CHARS:
                yield from self.of_line(removed[0], added[0])
            else:
                yield from (DiffLine(DiffMark.REMOVED, _with_end_shown(each)) for each in removed)
                yield from (DiffLine(DiffMark.ADDED, _with_end_shown(each)) for each in added)
            done = end
        yield from _unchanged(old[done:], after_change=True, before_change=False)

    def of_line(self, old: str, new: str) -> Iterator[DiffLine]:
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
            yield DiffLine(DiffMark.REMOVED, _with_end_shown(lead + old[start:end] + trail))
            yield DiffLine(DiffMark.ADDED, _with_end_shown(lead + new[new_start:new_end] + trail))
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

    def __init__(self, differ: TextDiffer, old: Sequence[str], new: Sequence[str]) -> None:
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
) -> Iterator[DiffLine]:
    first, last = _CONTEXT_LINES * after_change, len(lines) - _CONTEXT_LINES * before_change
    if last - first <= 1:
        first = last = len(lines)
    yield from (DiffLine(DiffMark.SAME, each) for each in lines[:first])
    if first < last:
        yield _gap(last - first, "line")
    yield from (DiffLine(DiffMark.SAME, each) for each in lines[last:])


def _gap(count: int, unit: str) -> DiffLine:
    return DiffLine(DiffMark.GAP, f"{count:,} unchanged {unit}{'s' * (count != 1)}")


def _with_end_shown(text: str) -> str:
    """Or a line that only gained a space would read the same."""
    bare = text.rstrip(" \t")
    return bare + text[len(bare) :].replace(" ", "␣").replace("\t", "⇥")


_ABSENT: Any = object()
_PLAIN_KEY = re.compile(r"[\w-]+(?: [\w-]+)*", re.ASCII)
# Every field below repeats it, so what lies under a longer path is compared whole.
_PATH_CHARS = 200


def diff_values(before: Any, after: Any) -> tuple[FieldChange, ...]:
    """Field by field, with the unchanged ones. Values that differ never read the same."""
    old, new = (_ABSENT if each is None else each for each in (before, after))
    if before is None and after is None:
        return ()
    unknown = FieldChange("", "[cannot be shown]", "[cannot be shown, and may differ]")
    return build_or_fall_back(lambda: tuple(_changes("", old, new, TextDiffer())), (unknown,))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _changes(path: str, old: Any, new: Any, differ: TextDiffer) -> Iterator[FieldChange]:
    sides = [each for each in (old, new) if each is not _ABSENT]
    has_room = len(path) <= _PATH_CHARS
    if has_room and all(isinstance(each, dict) for each in sides) and (any(sides) or old == new):
        olds, news = _or(old, {}), _or(new, {})
        if path and not any(sides):
            yield FieldChange(path, "{}", "{}")
        for key in olds | news:
            name = key if _PLAIN_KEY.fullmatch(str(key)) else as_json(key)
            inner = f"{path}.{name}" if path else str(name)
            yield from _changes(inner, olds.get(key, _ABSENT), news.get(key, _ABSENT), differ)
    elif has_room and _are_parallel(old, new):
        for place, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(f"{path}[{place}]", pair[0], pair[1], differ)
    else:
        yield _change(path, old, new, differ)


def _are_parallel(old: Any, new: Any) -> bool:
    """In lists of different lengths, one new item would seem to change all those after it."""
    are_lists = isinstance(old, list) and isinstance(new, list)
    return are_lists and len(old) == len(new) and any(isinstance(each, dict) for each in old)


def _change(path: str, old: Any, new: Any, differ: TextDiffer) -> FieldChange:
    before, after = (None if each is _ABSENT else as_json(each) for each in (old, new))
    if before and after:
        if same_json(old, new):
            return FieldChange(path, before, before)
        if unicodedata.normalize("NFKC", before) == unicodedata.normalize("NFKC", after):
            return FieldChange(path, json.dumps(old), json.dumps(new))
    is_long = max(len(before or ""), len(after or "")) > LONG_CHARS
    return FieldChange(path, before, after, tuple(_lines(old, new, is_long, differ)))


def _lines(old: Any, new: Any, is_long: bool, differ: TextDiffer) -> Iterator[DiffLine]:
    sides = [each for each in (old, new) if each is not _ABSENT]
    if all(isinstance(each, str) for each in sides):
        if any("\n" in each for each in sides) or (is_long and len(sides) == 1):
            yield from differ.of_lines(_lines_of(old), _lines_of(new))
        elif is_long:
            yield from differ.of_line(old, new)
    elif is_long and all(isinstance(each, list) for each in sides):
        yield from differ.of_lines(*(list(map(as_json, _or(each, []))) for each in (old, new)))


def _lines_of(side: Any) -> list[str]:
    return [] if side is _ABSENT else side.split("\n")


def _or(side: Any, nothing: Any) -> Any:
    return nothing if side is _ABSENT else side
