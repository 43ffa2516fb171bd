"""What a tool's JSON Schema says about the values that a rule reads."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hitl.policy.cel_parser import ParamPath

Schema = Mapping[str, Any]

_ANYTHING: Schema = {}
_KINDS = {"string": "text", "integer": "a number", "number": "a number", "boolean": "true or false"}


class ParamSchema:
    """Paths start with `params`. Wherever the schema does not say, anything is possible."""

    def __init__(self, schema: Schema) -> None:
        self._root = schema

    def has(self, path: ParamPath) -> bool:
        return bool(self._at(path))

    def keys(self, path: ParamPath) -> list[str]:
        return [key for each in self._at(path) for key in each.get("properties", ())]

    def is_list(self, path: ParamPath) -> bool:
        return all(each.get("type") == "array" for each in self._not_null(path))

    def kind(self, path: ParamPath) -> str | None:
        """The one kind that the value has unless it is null, in the words that messages use."""
        types = {str(each.get("type")) for each in self._not_null(path)}
        # A Decimal is accepted as a number or as text, and always reaches the policy as text.
        if types == {"number", "string"}:
            return "text"
        kinds = {_KINDS.get(each) for each in types}
        return kinds.pop() if len(kinds) == 1 else None

    def choices(self, path: ParamPath) -> list[Any] | None:
        """Every value that it can have, if the schema lists them."""
        options = self._not_null(path)
        if not all("enum" in each or "const" in each for each in options):
            return None
        return [value for each in options for value in _listed(each)]

    def lowest_expected(self, path: ParamPath) -> float:
        """The negative bound or choice that the schema gives, or else zero."""
        bounds = [
            bound
            for each in self._at(path)
            for bound in (each.get("minimum"), each.get("exclusiveMinimum"), *_listed(each))
            if isinstance(bound, int | float)
        ]
        return min([0, *bounds])

    def _not_null(self, path: ParamPath) -> list[Schema]:
        return [each for each in self._at(path) if each.get("type") != "null"]

    def _at(self, path: ParamPath) -> list[Schema]:
        found = [self._root]
        for key in path[1:]:
            found = list(self._options(below for each in found for below in _below(each, key)))
        return found

    def _options(self, schemas: Iterable[Any], seen: tuple[str, ...] = ()) -> Iterator[Schema]:
        """Follows references, and takes unions apart."""
        for schema in schemas:
            if not isinstance(schema, Mapping):
                yield _ANYTHING
            elif isinstance(reference := schema.get("$ref"), str):
                if reference not in seen:
                    target = self._root.get("$defs", {}).get(reference.rpartition("/")[2])
                    yield from self._options([target], (*seen, reference))
            elif union := schema.get("anyOf") or schema.get("oneOf"):
                yield from self._options(union, seen)
            else:
                yield schema


def _below(schema: Schema, key: str | None) -> list[Any]:
    if schema.get("type") == "array":
        # Text as the key comes from `"text" in params.list`, which any list can answer.
        return [schema.get("items") if key is None else _ANYTHING]
    if schema.get("type") not in ("object", None):
        return []
    if key is None:
        return [_ANYTHING if "properties" in schema else schema.get("additionalProperties")]
    if key in schema.get("properties", ()):
        return [schema["properties"][key]]
    others = schema.get("additionalProperties", "properties" not in schema)
    return [others] if others else []


def _listed(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))
