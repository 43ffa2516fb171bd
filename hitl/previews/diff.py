"""Compares two JSON values field by field, and long text line by line or word by word.

Each comparison has a budget of work. Past that budget a diff gets coarser, but it never leaves
out a change.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate, takewhile
from operator import eq
from typing import Any, NamedTuple

from hitl.previews.fallback import build_or_fall_back
from hitl.previews.model import DiffLine, DiffMark, FieldChange
from hitl.text import same_json

_CONTEXT_LINES = 2
_CONTEXT_CHARS = 30
_LONG_VALUE_CHARS = 100
_LONG_LINE_CHARS = 200
# Every nested field repeats its parent's path, so a value under a longer path is compared whole.
_MAX_PATH_CHARS = 200
_WORD = re.compile(r"\w{1,24}\s?|.", re.DOTALL)
_PLAIN_KEY = re.compile(r"[\w-]+(?: [\w-]+)*", re.ASCII)
_ABSENT: Any = object()


class _Hunk(NamedTuple):
    """One change: `old[start:end]` is replaced with `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


def diff_values(before: Any, after: Any) -> tuple[FieldChange, ...]:
    """Returns every field of the two values, changed or not. None stands for an absent value.

    Two values that differ are never shown as the same text, even if they look alike.
    """
    if before is None and after is None:
        return ()
    old, new = (_ABSENT if side is None else side for side in (before, after))
    unknown = FieldChange("", "[cannot be shown]", "[cannot be shown, and may differ]")
    return build_or_fall_back(lambda: tuple(_diff_fields("", old, new, _TextDiffer())), (unknown,))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class _TextDiffer:
    """Diffs text within a limit on work. All fields of one comparison share that limit."""

    def __init__(self) -> None:
        self.steps_left = 500_000

    def diff_lines(self, old: Sequence[str], new: Sequence[str]) -> Iterator[DiffLine]:
        """Yields the removed and added lines, with a few unchanged lines around each change."""
        done = 0
        for start, end, new_start, new_end in self._hunks(old, new):
            yield from _context_lines(old[done:start], after_change=done > 0 or new_start > start)
            removed, added = old[start:end], new[new_start:new_end]
            if len(removed) == len(added) == 1 and len(removed[0]) > _LONG_LINE_CHARS:
                yield from self.diff_words(removed[0], added[0])
            else:
                yield from (_changed_line(DiffMark.REMOVED, line) for line in removed)
                yield from (_changed_line(DiffMark.ADDED, line) for line in added)
            done = end
        yield from _context_lines(old[done:], after_change=True, before_change=False)

    def diff_words(self, old: str, new: str) -> Iterator[DiffLine]:
        """Yields each change within one long line, with a few unchanged words around it."""
        done = 0
        for start, end, new_start, new_end in self._word_hunks(old, new):
            lead = old[max(start - _CONTEXT_CHARS, 0) : start]
            trail = old[end : end + _CONTEXT_CHARS]
            if start > len(lead):
                lead = lead.partition(" ")[2] or lead
            if end + len(trail) < len(old):
                trail = trail.rpartition(" ")[0] or trail
            if skipped := start - len(lead) - done:
                yield _gap_line(skipped, "character")
            yield _changed_line(DiffMark.REMOVED, lead + old[start:end] + trail)
            yield _changed_line(DiffMark.ADDED, lead + new[new_start:new_end] + trail)
            done = end + len(trail)
        if done < len(old):
            yield _gap_line(len(old) - done, "character")

    def _word_hunks(self, old: str, new: str) -> list[_Hunk]:
        """Returns the changed words as character ranges. Changes close together are merged."""
        head, tail = _common_ends(old, new)
        words = [_WORD.findall(side[head : len(side) - tail]) for side in (old, new)]
        offsets, new_offsets = (list(accumulate(map(len, side), initial=head)) for side in words)
        hunks: list[_Hunk] = []
        for start, end, new_start, new_end in self._hunks(*words):
            hunk = _Hunk(offsets[start], offsets[end], new_offsets[new_start], new_offsets[new_end])
            if hunks and hunk.start - hunks[-1].end <= 2 * _CONTEXT_CHARS:
                hunks[-1] = hunks[-1]._replace(end=hunk.end, new_end=hunk.new_end)
            else:
                hunks.append(hunk)
        return hunks

    def _hunks(self, old: Sequence[str], new: Sequence[str]) -> Iterator[_Hunk]:
        head, tail = _common_ends(old, new)
        matcher = _BoundedMatcher(self, old[head : len(old) - tail], new[head : len(new) - tail])
        for tag, *indexes in matcher.get_opcodes():
            if tag != "equal":
                yield _Hunk(*(head + index for index in indexes))


class _BoundedMatcher(SequenceMatcher[str]):
    """Stops finding matches at a limit on work, because difflib can take cubic time."""

    def __init__(self, differ: _TextDiffer, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__(None, old, new)
        self._differ, self._end = differ, len(old)
        indexes: dict[str, list[int]] = vars(self)["b2j"]  # difflib documents it, but has no stub.
        self._costs = list(accumulate((len(indexes.get(item, ())) + 1 for item in old), initial=0))

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        cost = self._costs[self._end if ahi is None else ahi] - self._costs[alo]
        if cost > self._differ.steps_left:
            return Match(alo, blo, 0)
        self._differ.steps_left -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)


def _diff_fields(path: str, old: Any, new: Any, differ: _TextDiffer) -> Iterator[FieldChange]:
    sides = [side for side in (old, new) if side is not _ABSENT]
    may_nest = len(path) <= _MAX_PATH_CHARS
    if may_nest and all(isinstance(side, dict) for side in sides) and (any(sides) or old == new):
        old, new = ({} if side is _ABSENT else side for side in (old, new))
        if path and not any(sides):
            yield FieldChange(path, "{}", "{}")
        for key in old | new:
            name = key if _PLAIN_KEY.fullmatch(str(key)) else as_json(key)
            inner = f"{path}.{name}" if path else str(name)
            yield from _diff_fields(inner, old.get(key, _ABSENT), new.get(key, _ABSENT), differ)
    elif may_nest and _are_parallel_lists(old, new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from _diff_fields(f"{path}[{index}]", old_item, new_item, differ)
    else:
        yield _diff_field(path, old, new, differ)


def _are_parallel_lists(old: Any, new: Any) -> bool:
    """Returns whether both values are lists of objects that can be compared item by item."""
    # If the lengths differed, one inserted item would seem to change all the items after it.
    are_lists = isinstance(old, list) and isinstance(new, list)
    return are_lists and len(old) == len(new) and any(isinstance(item, dict) for item in old)


def _diff_field(path: str, old: Any, new: Any, differ: _TextDiffer) -> FieldChange:
    before, after = (None if side is _ABSENT else as_json(side) for side in (old, new))
    if before and after:
        if same_json(old, new):
            return FieldChange(path, before, before)
        # Text that differs but looks alike is shown with ASCII escapes.
        if unicodedata.normalize("NFKC", before) == unicodedata.normalize("NFKC", after):
            return FieldChange(path, json.dumps(old), json.dumps(new))
    is_long = max(len(before or ""), len(after or "")) > _LONG_VALUE_CHARS
    return FieldChange(path, before, after, tuple(_diff_text(old, new, is_long, differ)))


def _diff_text(old: Any, new: Any, is_long: bool, differ: _TextDiffer) -> Iterator[DiffLine]:
    """Yields the diff of long or multi-line strings, or of long lists. Other values have none."""
    sides = [side for side in (old, new) if side is not _ABSENT]
    if all(isinstance(side, str) for side in sides):
        if any("\n" in side for side in sides) or (is_long and len(sides) == 1):
            yield from differ.diff_lines(_to_lines(old), _to_lines(new))
        elif is_long:
            yield from differ.diff_words(old, new)
    elif is_long and all(isinstance(side, list) for side in sides):
        yield from differ.diff_lines(_to_lines(old), _to_lines(new))


def _to_lines(side: Any) -> list[str]:
    if side is _ABSENT:
        return []
    return side.split("\n") if isinstance(side, str) else [as_json(item) for item in side]


def _common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """Returns the lengths of the common prefix and the common suffix, which never overlap."""
    head = sum(takewhile(bool, map(eq, old, new)))
    return head, sum(takewhile(bool, map(eq, reversed(old[head:]), reversed(new[head:]))))


def _context_lines(
    lines: Sequence[str], *, after_change: bool, before_change: bool = True
) -> Iterator[DiffLine]:
    """Yields the unchanged lines that are next to a change, and a count of the others."""
    first, last = _CONTEXT_LINES * after_change, len(lines) - _CONTEXT_LINES * before_change
    if last - first <= 1:
        first = last = len(lines)
    yield from (DiffLine(DiffMark.SAME, line) for line in lines[:first])
    if first < last:
        yield _gap_line(last - first, "line")
    yield from (DiffLine(DiffMark.SAME, line) for line in lines[last:])


def _gap_line(count: int, unit: str) -> DiffLine:
    return DiffLine(DiffMark.GAP, f"{count:,} unchanged {unit}{'s' * (count != 1)}")


def _changed_line(mark: DiffMark, text: str) -> DiffLine:
    """Returns a diff line with trailing white space made visible, which may be the only change."""
    stripped = text.rstrip(" \t")
    return DiffLine(mark, stripped + text[len(stripped) :].replace(" ", "␣").replace("\t", "⇥"))
