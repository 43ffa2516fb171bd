"""Tells a misspelling of a known name from a different name."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import zip_longest

# Two swapped letters in a word of six are this alike.
_ALIKE = 0.83
# Each of these common param names is one letter away from another, and is no typo of it.
_COMMON_PARAMS = frozenset(
    {
        *("amount", "mount", "chart", "chat", "cart", "content", "context", "country", "county"),
        *("mode", "model", "phase", "phrase", "scope", "score", "store", "shard", "share", "shape"),
        *("stage", "state", "thread", "threat", "trace", "track"),
    }
)


def typos_of(pattern: str, known: Collection[str]) -> list[str]:
    """Returns the known names that a name or glob would match, but for one typo."""
    stem = _words(pattern.rstrip("*"))

    def is_meant(name: str) -> bool:
        words = _words(name)[: len(stem)] if pattern.endswith("*") else _words(name)
        return fnmatchcase(name.casefold(), pattern.casefold()) or _is_one_typo_apart(
            "".join(stem), "".join(words)
        )

    return [name for name in known if is_meant(name)]


def looks_misspelt(pattern: str, known: Collection[str]) -> bool:
    """Returns whether a name or glob resembles a known name. It accepts more than `typos_of`."""
    word = pattern.strip("*")
    # A longer name that starts alike, such as `refund_v2`, is usually meant.
    others = [name.casefold() for name in known if not word.startswith(f"{name}_")]
    return bool(typos_of(pattern, known) or get_close_matches(word.casefold(), others, 1, _ALIKE))


def is_param_typo(read: str, given: str) -> bool:
    """Returns whether two param names differ only in letter case, in separators or by one typo.

    It accepts fewer pairs than `typos_of`, because a wrong match here would stop a live call.
    """
    # The caller chooses `given`, so a long one must not reach the cache.
    return len(given) <= 2 * len(read) + 2 and _is_param_typo(read, given)


@lru_cache(maxsize=16384)
def _is_param_typo(read: str, given: str) -> bool:
    one, other = (_words(re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name)) for name in (read, given))
    if re.findall(r"\d", read) != re.findall(r"\d", given):
        return False
    if not _is_one_typo_apart("".join(one), "".join(other)):
        return False
    if len(one) != len(other) or "".join(one) == "".join(other):
        return True
    return not any(_are_different_words(a, b) for a, b in zip(one, other, strict=True) if a != b)


def _are_different_words(one: str, other: str) -> bool:
    """Returns whether two similar words are distinct, like `ip` and `id`, rather than a typo."""
    if {one, other} <= _COMMON_PARAMS:
        return True
    short, long = sorted((one, other), key=len)
    is_replaced = len(short) == len(long) and sorted(short) != sorted(long)
    return len(short) <= 3 and (is_replaced or short in long)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def _is_one_typo_apart(one: str, other: str) -> bool:
    """Returns whether two words are equal, or differ by one swapped, dropped or wrong letter.

    Some differences in short words, first letters and digits do not count as typos, because real
    names such as `get_user` and `set_user` differ in that way.
    """
    if one == other:
        return True
    same = next(at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b)
    short, long = sorted((one[same:], other[same:]), key=len)
    if long[0].isdigit():
        return False
    length = max(len(one), len(other))
    is_swap = length > 2 and short == long[1:2] + long[0] + long[2:]
    is_dropped = short == long[1:]
    is_replaced = same > 0 and len(short) == len(long) and short[1:] == long[1:]
    return is_swap or (length > 4 and (is_dropped or is_replaced))
