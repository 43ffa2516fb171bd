"""Finds the amounts that a condition compares with a threshold.

-800000 is not over 5000, yet a tool may well pay it out. So a rule that has not thought of negative
numbers must not let one through.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hitl.policy.cel_parser import LOOPS, ORDERINGS, Node, ParamPath, item_path
from hitl.policy.comparisons import as_number

_ARITHMETIC = ("+", "-", "*", "/", "%")
_CONVERSIONS = ("int", "uint", "double", "dyn", "trim")
_AGGREGATES = ("sum", "min", "max")
_OPPOSITE = {"&&": "||", "||": "&&"}


@dataclass(frozen=True)
class Threshold:
    """Describes the operand of a comparison that is an amount, as in `params.cents > 5000`."""

    side: int
    """The amount is the left operand if this is 0, and the right one if it is 1."""
    paths: tuple[ParamPath, ...]
    """The amount is computed from the values at these paths."""
    is_plain: bool
    """This is true if the operand is one value of the call, with no arithmetic applied."""


def find_thresholds(comparison: Node, signed: set[ParamPath]) -> tuple[Threshold, ...]:
    """Returns each operand of a `<` or `>` comparison that is an amount from the call.

    Paths in `signed` are left out, because the rule expects them to be negative at times.
    """
    if comparison.name not in ORDERINGS:
        return ()
    for variable in ("params", "metadata"):
        found = []
        for side, operand in enumerate(comparison.children):
            if paths := [path for path in amount_paths(operand) if path[0] == variable]:
                unsigned = tuple(path for path in paths if path not in signed)
                found.append(Threshold(side, unsigned, _is_plain(operand)))
        if found:
            return tuple(threshold for threshold in found if threshold.paths)
    return ()


def signed_paths(node: Node, joined_by: str | None = None) -> set[ParamPath]:
    """Returns the paths that an expression expects may be negative: it negates or sign-tests them.

    A sign test that applies only under another condition is left out, such as `x < 0` in
    `(a && x < 0) || b`. `joined_by` is the operator that encloses `node`, here `||`.
    """
    sign = node.name if node.kind == "operator" else None
    if sign in _OPPOSITE:
        left, right = (signed_paths(child, joined_by or sign) for child in node.children)
        return left | right if joined_by in (None, sign) else left & right
    if sign == "!":
        return signed_paths(node.children[0], joined_by and _OPPOSITE.get(joined_by, joined_by))
    if sign == "?":
        condition, chosen, other = node.children
        in_both = signed_paths(chosen, joined_by) & signed_paths(other, joined_by)
        return signed_paths(condition, sign) | in_both
    if sign == "-" and len(node.children) == 1:
        return set(amount_paths(node))
    below = (signed_paths(child, joined_by) for child in node.children)
    return set(_sign_tested_paths(node)).union(*below)


def signed_by_siblings(parent: Node, child: Node) -> set[ParamPath]:
    """Returns the params whose sign is tested beside `child`, as `x` is in `x < 0 || <child>`."""
    first = parent.children[0]
    if parent.applies(*_OPPOSITE):
        return signed_paths(parent.children[1] if child is first else first, parent.name)
    if child is first:
        return set()
    if parent.applies("?"):
        return signed_paths(first, parent.name)
    return signed_paths(first) if parent.calls(*LOOPS) else set()


def amount_paths(node: Node) -> Iterator[ParamPath]:
    """Yields the paths of the values that a number is computed from, except inside `size()`."""
    if path := node.path or _split_text_path(node):
        yield path
    elif node.item_of:
        yield from _item_amount_paths(node.item_of)
    elif node.calls(*_AGGREGATES) and len(node.children) == 1:
        yield from _item_amount_paths(node.children[0])
    elif node.applies("?"):
        for branch in node.children[1:]:
            yield from amount_paths(branch)
    elif node.applies(*_ARITHMETIC) or node.calls(*_CONVERSIONS, *_AGGREGATES):
        for child in node.children:
            yield from amount_paths(child)


def values_at(value: Any, path: ParamPath) -> Iterator[Any]:
    """Yields every value at a path. There may be several if the path goes through a list."""
    if not path:
        yield value
    elif path[0] is None and isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from values_at(item, path[1:])
    elif isinstance(value, dict) and path[0] in value:
        yield from values_at(value[path[0]], path[1:])


def parse_numbers_at(value: Any, path: ParamPath) -> Any:
    """Returns a copy of `value` in which numeric text at the path has become a number."""
    if not path:
        number = as_number(value) if isinstance(value, str) else None
        if number is None:
            return value
        return float(number) if "." in value or number != int(number) else int(number)
    if isinstance(value, list) and path[0] is None:
        return [parse_numbers_at(item, path[1:]) for item in value]
    if isinstance(value, dict):
        return {
            key: parse_numbers_at(item, path[1:]) if path[0] in (key, None) else item
            for key, item in value.items()
        }
    return value


def _is_plain(node: Node) -> bool:
    """Returns whether a node is one value of the call, at most converted, trimmed or split."""
    if node.calls(*_CONVERSIONS):
        return _is_plain(node.children[0])
    return node.path is not None or _split_text_path(node) is not None


def _split_text_path(node: Node) -> ParamPath | None:
    """Returns the path of the text that is split in a node like `params.price.split(" ")[0]`."""
    whole = node.children[0] if node.kind == "index" else node
    return whole.children[0].path if whole.calls("split") else None


def _sign_tested_paths(node: Node) -> Iterator[ParamPath]:
    """Yields the path whose sign a comparison tests, as `params.cents < 0` does."""
    if not node.applies(*ORDERINGS):
        return
    left, right = node.children
    mirrored = node.name.translate(str.maketrans("<>", "><"))
    for amount, sign, bound in ((left, node.name, right), (right, mirrored, left)):
        number = as_number(bound.value)
        # `> 0` is a threshold like any other: it means every amount.
        if number is not None and (number < 0 or (number == 0 and sign != ">")):
            paths = set(amount_paths(amount))
            # The sign of `cents - 5000` says nothing of the sign of `cents`.
            is_shifted = any(part.applies("+", "-") for part in amount.walk())
            if len(paths) == 1 and not is_shifted:
                yield from paths


def _item_amount_paths(node: Node) -> Iterator[ParamPath]:
    """Yields the paths of the values that the items of a list are computed from."""
    if node.kind == "list":
        for item in node.children:
            yield from amount_paths(item)
    elif node.calls("map"):
        yield from amount_paths(node.children[-1])
    elif node.calls("filter"):
        yield from _item_amount_paths(node.children[0])
    elif node.applies("+", "?"):
        for part in node.children[-2:]:
            yield from _item_amount_paths(part)
    elif path := item_path(node):
        yield path
