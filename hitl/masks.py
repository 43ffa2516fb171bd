"""Finds where a text repeats a known value or holds a card number.

A value is compared by its letters and digits alone, so separators, case and accents do not hide
it. For given values, the time is linear in the length of the text.

JOINED: Hides sensitive params and results, and their echoes in other text.
"""

import json
import re
import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, Literal, TypeVar, cast
from urllib.parse import quote

from hitl import limits
from hitl.text import is_too_deep

Span = tuple[int, int]

MIN_SECRET_LENGTH = 3
"""A shorter value would turn up everywhere by chance, and the masks would give it away."""
_LONG = 6
"""From this length a value is found inside longer words too."""

CARD_NUMBER_SQL_PATTERN = r"\d([^[:alnum:]]{0,3}\d){12,}|\d([^[:alnum:]]{0,3}\d)+[^[:alnum:]]*\[cut"
"""A PostgreSQL pattern for all that `card_numbers` finds, and for other long numbers too."""

_CUT = re.compile(r"(?:\n|… )\[cut")
_CUT_CANDIDATES = 16
_DECIMAL = re.compile(r"-?\d+\.\d+")
_MONEY = re.compile(r"\d+\.\d\d?")
# A short value is no echo inside an id or a larger number (1,123 or 123.45).
_WORD_START = re.compile(
    r"(?<=\\[nrt])|(?<![0-9A-Za-z])(?<![0-9A-Za-z][-_])(?<!\d\.)(?:(?<!\d,)|(?<=\d{4},)|(?!\d{3}\b))"
)
_WORD_END = re.compile(r"(?:\.00?)?(?![0-9A-Za-z]|[-_][0-9A-Za-z]|\.\d|(?<=\d),\d{3}\b)")

_HEX_ID = r"(?<![0-9a-z])(?=\d*[a-f])[0-9a-f]{20,}"
_DIGIT_GROUPS = re.compile(
    rf"{_HEX_ID}|(?<!\d)(?<!\b0\.)(?P<groups>\d{{4,}}(?:[-\s._\u2010-\u2015]{{1,3}}\d{{2,}})*)"
)
_CARD_START = re.compile(r"2[2-7]|[3-6]")
_CARD_DIGITS = range(13, 20)


class SecretMatcher:
    """The values to look for, each in all of its spellings."""

    def __init__(self, values: Iterable[str]) -> None:
        spellings = {each for value in values for each in _spellings(value)}
        folded = {_fold(each) for each in spellings}
        self._long = {each for each in folded if len(each) >= _LONG}
        self._short = {each for each in folded if MIN_SECRET_LENGTH <= len(each) < _LONG}
        self._decimals = set(filter(_MONEY.fullmatch, spellings))
        # Folding loses the punctuation at their ends, or all that they are made of.
        self._exact = {
            each
            for each in spellings
            if len(each) >= _LONG
            and not (each[0].isalnum() and each[-1].isalnum() and len(_fold(each)) >= _LONG)
        }

    def find(self, text: str) -> Iterator[Span]:
        """The spans may overlap, and come in no order."""
        for value in filter(text.__contains__, self._exact):
            yield from _occurrences(text, value, step=len(value))
        if not (self._long or self._short):
            return
        folded = _Folded(text)
        for value in filter(folded.letters.__contains__, self._long):
            yield from map(folded.source, _occurrences(folded.letters, value, step=len(value)))
        for value in filter(folded.letters.__contains__, self._short):
            for span in map(folded.source, _occurrences(folded.letters, value, step=1)):
                if self._stands_alone(text, *span):
                    yield span
        if cuts := [mark.start() for mark in _CUT.finditer(text)]:
            yield from self._cut_short(folded, cuts)

    def _stands_alone(self, text: str, start: int, end: int) -> bool:
        found = text[start:end]
        if _MONEY.fullmatch(found) and found not in self._decimals:
            return False
        return bool(_WORD_START.match(text, start) and _WORD_END.match(text, end))

    def _cut_short(self, folded: "_Folded", cuts: list[int]) -> Iterator[Span]:
        """Long text is cut before it is stored, perhaps in the middle of a value."""
        letters, ends = folded.letters, [folded.count_before(cut) for cut in cuts]
        for value in (each for each in self._long if each[:_LONG] in letters):
            for previous, end, cut in zip([0, *ends], ends, cuts, strict=False):
                tail = letters[max(previous, end - len(value)) : end]
                for tries, (start, _) in enumerate(_occurrences(tail, value[:_LONG], step=1)):
                    # Trying every start in a repetitive text would take quadratic time.
                    if tries == _CUT_CANDIDATES or value.startswith(tail[start:]):
                        yield folded.source((end - len(tail) + start, end))[0], cut
                        break


def find_card_numbers(text: str) -> Iterator[Span]:
    """Numbers that start as a card's does and pass the Luhn check, whole or in groups."""
    for run in _DIGIT_GROUPS.finditer(text):
        if not run["groups"]:
            continue
        is_cut = _CUT.match(text, run.end()) or _CUT.match(text, run.end() + 1)
        groups = list(re.finditer(r"\d+", run[0]))
        for index, first in enumerate(groups):
            if len(first[0]) < 4 or not _CARD_START.match(_fold(first[0][:2])):
                continue
            digits = ""
            for last in groups[index : index + 8]:
                digits += last[0]
                if len(digits) > _CARD_DIGITS[-1]:
                    break
                is_partial = is_cut and last is groups[-1] and len(digits) >= _LONG
                if is_partial or (len(digits) in _CARD_DIGITS and _passes_luhn(digits)):
                    yield run.start() + first.start(), run.start() + last.end()


class _Folded:
    """A text's letters and digits, and the way back from them to the text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.letters = _fold(text)

    def source(self, span: Span) -> Span:
        return bisect_right(self._counts, span[0]) - 1, bisect_left(self._counts, span[1])

    def count_before(self, position: int) -> int:
        return self._counts[position]

    @cached_property
    def _counts(self) -> "array[int]":
        sizes = {each: len(_fold_character(each)) for each in set(self._text)}
        return array("L", accumulate(map(sizes.__getitem__, self._text), initial=0))


def _fold(text: str) -> str:
    return text.translate({ord(each): _fold_character(each) or None for each in set(text)})


@lru_cache(maxsize=8192)
def _fold_character(character: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", character).casefold()))


def _spellings(value: str) -> set[str]:
    """As it is, on one line, as JSON, an exception or a URL would quote it, and as an amount."""
    quoted = json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value)
    found = {value, " ".join(value.split()), *(each[1:-1] for each in quoted)}
    found.add(quote(value, safe="", errors="replace"))
    if _DECIMAL.fullmatch(value):
        whole, _, fraction = value.rstrip("0").partition(".")
        found |= {f"{whole}.{fraction}".rstrip("."), f"{whole}.{fraction:0<2}"}
    return found


def _occurrences(text: str, part: str, *, step: int) -> Iterator[Span]:
    start = text.find(part)
    while start >= 0:
        yield start, start + len(part)
        start = text.find(part, start + step)


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(each), 10)) for each in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


T = TypeVar("T")

MASK = "••••••"

CARD_NUMBERS = "[any card number]"
"""Among a workflow's secrets, this stands for every card number. It is stored, so it is fixed."""

ALL_TEXT = " [all text]"
"""This stands for more values than can be looked for. No value starts with a space, as it does."""

MARKERS = frozenset({CARD_NUMBERS, ALL_TEXT})

ResultKeys = bool | list[str]
"""What is sensitive in a result: these keys, all of it (True), or nothing."""

_SUM = re.compile(r" is -?[\d,.]+, over the limit of")
_LABELLED = r"""(?<!\w)(?:{keys})["']?\s*[:=]\s*(?:"([^"\n]*)|'([^'\n]*)|([^\n,;&}}]*))"""


def mask_params(params: dict[str, Any], sensitive: Collection[str]) -> dict[str, Any]:
    """The other params stay whole, or a model could hide part of one by calling it a secret."""
    return {name: MASK if name in sensitive else value for name, value in params.items()}


def mask_result(result: Any, keys: ResultKeys | None) -> Any:
    """Keys count at any depth, in any case. A result with none, such as text, is hidden whole."""
    if not keys or result is None:
        return result
    if keys is True or not isinstance(result, dict | list):
        return MASK
    return _hide_result_keys(result, {key.casefold() for key in keys})


def mask_sum(reason: str) -> str:
    """Takes the sum out of the reason that a `total` rule gave."""
    return _SUM.sub(" is over the limit of", reason)


def secrets_in(params: Any, sensitive: Collection[str]) -> list[str]:
    """The texts to look for elsewhere."""
    given = params if isinstance(params, dict) else {}
    return list(_texts([given[name] for name in sensitive if name in given]))


def secrets_in_result(result: Any, keys: ResultKeys | None) -> list[str]:
    """The texts to look for elsewhere. It stops once there are too many to look for."""
    if not keys:
        return []
    found: dict[str, None] = {}
    for text in _result_texts(result, keys):
        found[text[: limits.RESULT_CHARS]] = None
        if len(found) > limits.SECRETS:
            break
    return list(found)


def exceeds_secret_limits(secrets: Collection[str]) -> bool:
    """Whether looking for all of these would slow every read of their workflow."""
    values = set(secrets) - MARKERS
    return len(values) > limits.SECRETS or sum(map(len, values)) > limits.SECRET_CHARS


def secrets_found_in(text: str, secrets: Collection[str]) -> set[str]:
    """Those of the secrets that `scrub` would mask in the text."""
    if not any(SecretMatcher(secrets).find(text)):
        return set()
    if len(listed := list(secrets)) == 1:
        return set(listed)
    half = len(listed) // 2
    return secrets_found_in(text, listed[:half]) | secrets_found_in(text, listed[half:])


def has_secret_values(secrets: Collection[str]) -> bool:
    """Whether the workflow has learnt any value, beyond being told to mask card numbers."""
    return any(each != CARD_NUMBERS for each in secrets)


def scrub(value: T, secrets: Collection[str], *, sparing: Collection[str] = ()) -> T:
    """Masks the secrets throughout text or JSON, except inside a whole text of `sparing`."""
    if not secrets or value is None:
        return value
    return cast(T, _Scrubber(secrets, sparing).scrub(value))


def scrub_preview(
    value: T, secrets: Collection[str], params: dict[str, Any], sensitive: Collection[str]
) -> T:
    """For a preview: it may quote the other params whole, and name a sensitive one as a key."""
    others = list(_texts([each for name, each in params.items() if name not in sensitive]))
    return scrub(cast(T, _hide_keys(value, sensitive)), secrets, sparing=others)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif not isinstance(value, bool | None) and len(str(value).strip()) >= MIN_SECRET_LENGTH:
        yield str(value).strip()


def _hide_keys(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, dict):
        return mask_params({key: _hide_keys(item, names) for key, item in value.items()}, names)
    return [_hide_keys(item, names) for item in value] if isinstance(value, list) else value


def _from_json_text(value: Any) -> Any:
    """The object or list that a text spells. Any other value comes back as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        parsed = json.loads(value, parse_constant=str, parse_float=str)
    except (ValueError, RecursionError):
        return value
    return value if is_too_deep(parsed) else parsed


def _hide_result_keys(value: Any, folded: set[str]) -> Any:
    if isinstance(value, dict):
        return {
            key: MASK if key.casefold() in folded else _hide_result_keys(item, folded)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_hide_result_keys(item, folded) for item in value]
    parsed = _from_json_text(value)
    has_keys = parsed is not value and _hide_result_keys(parsed, folded) != parsed
    return MASK if has_keys else value


def _result_texts(result: Any, keys: Literal[True] | list[str]) -> Iterator[str]:
    """Reads JSON text as JSON, at any depth. No recursion, since an uncut result may be deep."""
    folded = set() if keys is True else {key.casefold() for key in keys}
    labelled = re.compile(_LABELLED.format(keys="|".join(map(re.escape, folded))), re.IGNORECASE)
    whole = _from_json_text(result)
    if not isinstance(whole, dict | list):
        yield from _texts(whole)
    waiting = deque([(whole, keys is True)])
    while waiting:
        value, is_secret = waiting.popleft()
        value = _from_json_text(value)
        if isinstance(value, dict):
            waiting += [
                (item, is_secret or key.casefold() in folded) for key, item in value.items()
            ]
        elif isinstance(value, list):
            waiting += [(item, is_secret) for item in value]
        elif is_secret:
            yield from _texts(value)
        elif isinstance(value, str):
            yield from _texts(["".join(groups) for groups in labelled.findall(value)])


@lru_cache(maxsize=8)  # One read masks many values with the same secrets.
def _prepared(secrets: tuple[str, ...]) -> SecretMatcher:
    return SecretMatcher(each for each in secrets if each not in MARKERS)


class _Scrubber:
    def __init__(self, secrets: Collection[str], sparing: Collection[str]) -> None:
        self._values = _prepared(tuple(secrets))
        self._masks_cards = CARD_NUMBERS in secrets
        self._masks_all = ALL_TEXT in secrets
        self._sparing = sparing

    def scrub(self, value: Any) -> Any:
        match value:
            case str():
                return self._scrub_text(value)
            case list() | tuple() | set() | frozenset():
                return type(value)(map(self.scrub, value))
            case dict():
                scrubbed: dict[str, Any] = {}
                for key, item in value.items():
                    key = self.scrub(key)
                    while key in scrubbed:  # Two secret keys must stay two entries.
                        key += MASK[0]
                    scrubbed[key] = self.scrub(item)
                return scrubbed
            case bool():
                return value
            case int() | float() if self._scrub_text(str(value)) != str(value):
                return MASK
        return value

    def _scrub_text(self, text: str) -> str:
        hidden = bytearray(len(text))
        _mark(hidden, self._find(text), 1)
        if 1 not in hidden:
            return text
        # A short value that is joined to a masked one, as in CARD-CVV, now stands alone.
        rest = "".join("#" if flag else each for each, flag in zip(text, hidden, strict=True))
        _mark(hidden, self._values.find(rest), 1)
        _mark(hidden, self._spared.find(text), 0)
        return "".join(
            MASK if hidden[run.start()] else text[run.start() : run.end()]
            for run in re.finditer(b"\0+|\1+", hidden)
        )

    def _find(self, text: str) -> Iterator[Span]:
        if self._masks_all:
            yield 0, len(text)
            return
        yield from self._values.find(text)
        if self._masks_cards:
            yield from find_card_numbers(text)

    @cached_property
    def _spared(self) -> SecretMatcher:
        return SecretMatcher(each for each in self._sparing if any(self._find(each)))


def _mark(hidden: bytearray, spans: Iterable[Span], flag: int) -> None:
    for start, end in spans:
        hidden[start:end] = bytes([flag]) * (end - start)
