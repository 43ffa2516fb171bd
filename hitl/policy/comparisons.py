"""Compares values for a rule, and raises an error where CEL's own answer would mislead.

CEL finds "8000" unequal to 8000, and orders "10000" before "5000". A rule that was false for such a
reason would let the call through.
"""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
KINDS: dict[type, str] = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    bytes: "bytes",
    list: "a list",
    dict: "a map",
    datetime: "a timestamp",
    timedelta: "a duration",
}
# The lengths are bounded so that exact sums of these numbers stay small.
_NUMBER = re.compile(r"[-+]?(?:\d{1,100}(?:\.\d{0,100})?|\.\d{1,100})(?:[eE][-+]?0{0,100}\d\d?)?")
_DATE = re.compile(r"\d{4}(?:-\d\d(?:-\d\d(?:[T ]\d\d.*)?)?)?")
_LOCAL_DATE = re.compile(r"\d\d?([-/.])\d\d?\1\d{2,4}\b")
_TIME = re.compile(r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?")
_DIGIT = re.compile(r"\d")


class ComparisonError(Exception):
    """Reports that two values cannot be compared. It names their kinds, never the values."""

    def __init__(self, left: str, right: str) -> None:
        super().__init__(f"a value has the wrong type, so it compares {left} with {right}")


def kind_of(value: Any) -> str:
    """Returns the words that messages use for a value's type, such as "a number"."""
    return KINDS.get(type(value), "another kind of value")


def as_number(value: Any) -> Decimal | None:
    """Returns a number or numeric text as a Decimal, and None for anything else."""
    if isinstance(value, str):
        return Decimal(value.strip()) if _NUMBER.fullmatch(value.strip()) else None
    return Decimal(value) if kind_of(value) == "a number" and value == value else None


def as_float(value: Any) -> float | None:
    """Returns text as a float, or None. Unlike `as_number`, it reads extremes like "-1e300"."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else None
    return None


def equal(left: Any, right: Any) -> bool:
    """Returns whether two values are equal. Raises if their kinds differ, unless one is null."""
    if left is None or right is None:
        return left is right
    if kind_of(left) != kind_of(right):
        raise ComparisonError(kind_of(left), kind_of(right))
    if isinstance(left, list):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(equal(left[key], right[key]) for key in left)
    if isinstance(left, str) and left != right and _is_same_number(left, right):
        # As amounts, "8000.00" and "8000" are equal. As identifiers, "007" and "7" are not.
        raise ComparisonError("a number in text", "another spelling of it")
    return bool(left == right)


def is_in(value: Any, items: Any, *, written_in_rule: bool) -> bool:
    """Returns whether a list or map holds the value.

    Raises ComparisonError if no item matches and one has another type, as "80" has for 80. A list
    that is written in the rule may mix types on purpose, as `["all", 0]` does.
    """
    if not isinstance(items, list | dict):
        raise ComparisonError(kind_of(value), f"the items of {kind_of(items)}")
    if written_in_rule and any(kind_of(item) == kind_of(value) for item in items):
        items = [
            item for item in items if kind_of(item) == kind_of(value) or _are_alike(item, value)
        ]
    mismatch = None
    for item in items:
        try:
            if equal(value, item):
                return True
        except ComparisonError as error:
            mismatch = error
    if mismatch:
        raise mismatch
    return False


def compare_ordered(left: Any, sign: str, right: Any) -> bool:
    """Applies `<`, `<=`, `>` or `>=`. Text that spells numbers or times is compared by value."""
    kind = kind_of(left)
    if kind != kind_of(right) or kind in ("null", "a list", "a map"):
        raise ComparisonError(kind, kind_of(right))
    if left != left or right != right:
        raise ComparisonError("a number", "NaN")
    if kind == "text":
        numbers = as_number(left), as_number(right)
        if None not in numbers:
            left, right = numbers
        elif None not in (datetimes := (_as_datetime(left), _as_datetime(right))):
            left, right = datetimes
        elif not _can_sort_as_text(left, right):
            raise ComparisonError("text that holds a number", "text of another form")
    return _ORDERINGS[sign](left, right)


def largest(*values: Any) -> Any:
    """Implements `max` for rules. Numeric text is compared by value, so "8000" beats "900"."""
    return _extreme(">", values)


def smallest(*values: Any) -> Any:
    return _extreme("<", values)


def _extreme(sign: str, values: tuple[Any, ...]) -> Any:
    items = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return reduce(lambda best, item: item if compare_ordered(item, sign, best) else best, items)


def _as_datetime(text: str) -> datetime | None:
    """Parses an ISO time with a UTC offset. Returns None for any other text."""
    with suppress(ValueError):
        parsed = datetime.fromisoformat(text)
        return parsed if parsed.tzinfo else None
    return None


def _can_sort_as_text(left: str, right: str) -> bool:
    """Returns whether alphabetical order is right for two texts. For "$9" and "$50" it is not."""
    both = left, right
    if any(_LOCAL_DATE.match(text) for text in both):
        return False
    return (
        any(all(form.fullmatch(text) for text in both) for form in (_DATE, _TIME))
        or _DIGIT.sub("0", left) == _DIGIT.sub("0", right)
        or not any(_DIGIT.search(text) for text in both)
        or any(one.isalpha() and other[:1].isalpha() for one, other in (both, both[::-1]))
    )


def _are_alike(one: Any, other: Any) -> bool:
    """Returns whether a tool might take one value for the other, as with "8000" and 8000."""
    return str(one).strip().lower() == str(other).strip().lower() or _is_same_number(one, other)


def _is_same_number(one: Any, other: Any) -> bool:
    number = as_number(one)
    return number is not None and number == as_number(other)
