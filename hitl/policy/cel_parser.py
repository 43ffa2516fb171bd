"""Parses CEL into a tree, which the CEL library does not expose.

The library has already accepted every source that arrives here, so this reports no syntax errors.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

ParamPath = tuple[str | None, ...]
"""A path is a variable and the keys below it. None stands for any item of a list or map."""

NodeKind = Literal["literal", "variable", "field", "index", "call", "list", "map", "operator"]

ORDERINGS = ("<", "<=", ">", ">=")
COMPARISONS = (*ORDERINGS, "==", "!=", "in")
LOOPS = ("all", "exists", "exists_one", "existsOne", "map", "filter")

_TEXT_METHODS = ("startsWith", "endsWith", "contains")
_LEVELS = (("||",), ("&&",), COMPARISONS, ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS, 1) for sign in signs}
_TOKEN = re.compile(
    r"""
      (?P<comment> //[^\n]* )
    | (?P<literal>
          [bB]? [rR] (?P<raw> '{3} | "{3} | ['"] ) .*? (?P=raw)
        | [bB]? (?P<quote> '{3} | "{3} | ['"] ) (?: \\. | [^\\] )*? (?P=quote)
        | 0x[0-9a-fA-F]+[uU]? | (?: \d*\.\d+ | \d+ ) (?: [eE][-+]?\d+ )? [uU]?
        | (?: true | false | null ) \b )
    | \w+ | [=!<>]= | && | \|\| | \S
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Node:
    """Represents one part of a CEL expression, which spans `start` to `end` in the source."""

    kind: NodeKind
    name: str
    """This is an operator's sign, a literal's text, or a variable's, field's or function's name."""
    children: tuple["Node", ...]
    """The target of a method is its first child, so `a.f(b)` is the same as `f(a, b)`."""
    start: int
    end: int
    path: ParamPath | None = None
    """This is set if the node only reads a value, as `params.lines[0].cents` does."""
    item_of: "Node | None" = None
    """If the node is a loop variable, this is the list that the loop goes through."""

    @property
    def value(self) -> Any:
        """Returns the value of a literal, or None for any other kind of node."""
        import cel

        return cel.compile(self.name).execute() if self.kind == "literal" else None

    @property
    def is_comparison(self) -> bool:
        return self.applies(*COMPARISONS)

    def calls(self, *functions: str) -> bool:
        return self.kind == "call" and self.name in functions

    def applies(self, *operators: str) -> bool:
        return self.kind == "operator" and self.name in operators

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def normalize_spaces(source: str) -> str:
    """Replaces no-break spaces and the like, which CEL refuses, except in literals."""
    pattern = rf"{_TOKEN.pattern} | (?P<space> [^\S\x00-\x7f] )"
    return re.sub(pattern, lambda m: " " if m["space"] else m[0], source, flags=_TOKEN.flags)


@lru_cache(maxsize=16384)
def parse(source: str) -> Node:
    return _Parser(source).expression()


def item_path(node: Node) -> ParamPath | None:
    """Returns the path of a list's items: `params.lines` gives `("params", "lines", None)`.

    Returns None if the items are computed, and not simply read from the call.
    """
    if node.calls("filter"):
        return item_path(node.children[0])
    if node.calls("map"):
        return node.children[-1].path
    return node.path and (*node.path, None)


def compared_literals(tree: Node) -> Iterator[tuple[Node, str, Node]]:
    """Yields each comparison with a literal. `params.n > 5` gives (`params.n`, ">", `5`)."""
    for node in tree.walk():
        if node.calls(*_TEXT_METHODS) and len(node.children) == 2:
            pairs = [(node.children[0], node.children[1])]
        elif node.applies("in"):
            left, right = node.children
            items = {"list": right.children, "map": right.children[::2]}.get(right.kind, ())
            pairs = [(left, item) for item in items]
        elif node.is_comparison:
            left, right = node.children
            pairs = [(left, right), (right, left)]
        else:
            continue
        for subject, other in pairs:
            if other.value is not None:
                yield subject, node.name, other


def paths_read(tree: Node) -> Iterator[ParamPath]:
    """Yields each path that an expression reads or tests for, as `"key" in params` does."""
    for node in tree.walk():
        if node.path:
            yield node.path
        if node.applies("in"):
            key, holder = node.children
            if holder.path and isinstance(key.value, str):
                yield (*holder.path, key.value)


def format_path(path: ParamPath) -> str:
    return "".join("[]" if key is None else f".{key}" for key in path).removeprefix(".")


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = [token for token in _TOKEN.finditer(source) if not token["comment"]]
        self._position = 0
        self._loop_variables: dict[str, Node] = {}

    def expression(self) -> Node:
        condition = self._binary(1)
        if not self._accept("?"):
            return condition
        chosen = self.expression()
        self._accept(":")
        return self._node("operator", "?", condition.start, condition, chosen, self.expression())

    def _binary(self, level: int) -> Node:
        left = self._unary()
        while _PRECEDENCE.get(self._peek(), 0) >= level:
            sign = self._next()[0]
            right = self._binary(_PRECEDENCE[sign] + 1)
            left = self._node("operator", sign, left.start, left, right)
        return left

    def _unary(self) -> Node:
        if self._peek() not in ("!", "-"):
            return self._member()
        sign, operand = self._next(), self._unary()
        if sign[0] == "-" and operand.kind == "literal" and re.match(r"[\d.]", operand.name):
            return self._node("literal", f"-{operand.name}", sign.start())
        return self._node("operator", sign[0], sign.start(), operand)

    def _member(self) -> Node:
        node = self._primary()
        while self._peek() in (".", "["):
            if self._accept("["):
                (index,) = self._items("]")
                key = index.value if isinstance(index.value, str) else None
                path = node.path and (*node.path, key)
                node = self._node("index", "", node.start, node, index, path=path)
                continue
            self._accept(".")
            name = self._next()[0]
            if self._accept("("):
                node = self._node("call", name, node.start, node, *self._arguments(node, name))
            else:
                path = node.path and (*node.path, name)
                node = self._node("field", name, node.start, node, path=path)
        return node

    def _arguments(self, target: Node, method: str) -> list[Node]:
        outer = self._loop_variables
        if method in LOOPS:
            self._loop_variables = outer | {self._peek(): target}
        arguments = self._items(")")
        self._loop_variables = outer
        return arguments

    def _primary(self) -> Node:
        token = self._next()
        text, start = token[0], token.start()
        if token["literal"]:
            return self._node("literal", text, start)
        if text == "(":
            (inner,) = self._items(")")
            return replace(inner, start=start, end=self._tokens[self._position - 1].end())
        if text == "[":
            return self._node("list", "", start, *self._items("]"))
        if text == "{":
            return self._node("map", "", start, *self._items("}"))
        if self._accept("("):
            return self._node("call", text, start, *self._items(")"))
        if items := self._loop_variables.get(text):
            return Node("variable", text, (), start, token.end(), item_path(items), items)
        return self._node("variable", text, start, path=(text,))

    def _items(self, closer: str) -> list[Node]:
        items = []
        while not self._accept(closer):
            if not (self._accept(",") or self._accept(":")):
                items.append(self.expression())
        return items

    def _node(
        self, kind: NodeKind, name: str, start: int, *children: Node, path: ParamPath | None = None
    ) -> Node:
        return Node(kind, name, children, start, self._tokens[self._position - 1].end(), path)

    def _peek(self) -> str:
        return self._tokens[self._position][0] if self._position < len(self._tokens) else ""

    def _next(self) -> re.Match[str]:
        self._position += 1
        return self._tokens[self._position - 1]

    def _accept(self, text: str) -> bool:
        found = self._peek() == text
        self._position += found
        return found
