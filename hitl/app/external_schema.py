"""Validates an external call's params, and edits to them, against the caller's JSON Schema."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from hitl.errors import InvalidInput, InvalidParams
from hitl.text import shorten, to_json

Schema = dict[str, Any]

_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_TYPE_NAMES = {
    "null": "empty",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "array": "a list",
    "object": "an object",
}
_MAX_PROBLEMS = 20
_MAX_ALTERNATIVES = 200
# References can make a small schema take hours on one value, and validation cannot be stopped.
_MAX_STEPS = 100_000
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DEPENDENCIES = ("dependentSchemas", "dependencies")
_MAP_KEYWORDS = ("properties", "patternProperties", *_DEPENDENCIES)
_SAME_VALUE_KEYWORDS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", *_DEPENDENCIES)
_CHILD_KEYWORDS = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
)


def validate_params(schema: Schema, params: dict[str, Any], sensitive: Collection[str]) -> None:
    """Raises `InvalidParams` unless the params fit the schema exactly as they are.

    The error never quotes a value. A schema that cannot be used raises `InvalidInput`.
    """
    validator = _validator(to_json(schema), _depth_of(params))
    if validator.is_valid(params):
        return
    problems: dict[str, str] = {}
    for error in islice(validator.iter_errors(params), _MAX_PROBLEMS):
        path = [str(step) for step in error.instance_path]
        if path and path[0] in sensitive:  # The keys inside a sensitive param are secret too.
            problems[path[0]] = f"It does not fit the schema's `{error.schema_path[-1]}`"
        else:
            problems[shorten(".".join(path), 200) or "params"] = shorten(error.message, 300)
    raise InvalidParams(problems)


def apply_edit(
    schema: Schema, params: dict[str, Any], changed: dict[str, Any], sensitive: Collection[str]
) -> dict[str, Any]:
    """Returns the params with a reviewer's changes applied, or raises `InvalidParams`.

    A param that the schema does not describe must already exist, and must keep its JSON type.
    """
    for name in changed.keys() - described_properties(schema):
        if name not in params:
            raise InvalidParams({shorten(name, 200): "The call has no such param"})
        kind, new_kind = _JSON_TYPES[type(params[name])], _JSON_TYPES[type(changed[name])]
        if new_kind != kind and (kind, new_kind) != ("number", "integer"):
            raise InvalidParams({shorten(name, 200): f"Must stay {_TYPE_NAMES[kind]}"})
    if schema:
        validate_params(schema, params | changed, sensitive)
    return params | changed


def schema_for_editing(schema: Schema, params: dict[str, Any]) -> Schema:
    """Returns the schema, adding each param that it omits with the type of that param's value."""
    current_types = {name: _infer_schema([value]) for name, value in params.items()}
    return schema | {"properties": current_types | described_properties(schema)}


def described_properties(schema: Schema) -> Schema:
    """Returns the schema's properties, without those that allow any value."""
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return {}
    return {name: part for name, part in properties.items() if part not in (True, {})}


def variants_of(root: Schema, part: Any) -> list[Schema]:
    """Returns one subschema for each type that `part` allows. One that allows anything is {}."""
    variants: list[Schema] = []
    to_visit = [part]
    for _ in range(_MAX_ALTERNATIVES):  # References may form a cycle.
        if not to_visit:
            return variants
        each = to_visit.pop(0)
        if not isinstance(each, dict):
            variants.append({})
        elif "$ref" in each:
            to_visit.append(resolve_pointer(root, str(each["$ref"])))
        elif isinstance(types := each.get("type"), list):
            variants += [each | {"type": one} for one in types]
        elif not types and (alternatives := each.get("anyOf") or each.get("oneOf")):
            to_visit += alternatives
        elif not types and len(each.get("allOf", ())) == 1:
            to_visit += each["allOf"]
        else:
            variants.append(each)
    return [{}]


def resolve_pointer(schema: Schema, reference: str) -> Any:
    """Returns the part of the schema that a reference like `#/$defs/Name` points to, or None."""
    start, *steps = unquote(reference).split("/")
    found: Any = schema if start == "#" else None
    for step in steps:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _infer_schema(values: list[Any]) -> Schema:
    """Returns the schema that these values share, or {} if their types differ."""
    types = {_JSON_TYPES[type(value)] for value in values}
    if types == {"integer", "number"}:
        return {"type": "number"}
    if types == {"array"}:
        return {"type": "array", "items": _infer_schema([item for each in values for item in each])}
    if types == {"object"}:
        by_key = defaultdict(list)
        for key, item in (pair for each in values for pair in each.items()):
            by_key[key].append(item)
        return {"type": "object", "properties": {k: _infer_schema(v) for k, v in by_key.items()}}
    return {"type": types.pop()} if len(types) == 1 else {}


@lru_cache(maxsize=256)
def _validator(text: str, depth: int) -> jsonschema_rs.Validator:
    schema = json.loads(text)
    try:
        if _count_steps(schema, schema, depth, {}) > _MAX_STEPS:
            raise _invalid_schema("Its references multiply, so it would take too long. Flatten it.")
        return jsonschema_rs.validator_for(schema, mask="it", offline=True)
    except RecursionError:
        raise _invalid_schema("Its chain of references is too long. Flatten it.") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise _invalid_schema(shorten(str(error).partition("\n")[0], 300)) from None


def _count_steps(root: Schema, part: Any, depth: int, memo: dict[tuple[int, int], int]) -> int:
    """Returns an upper bound on the checks needed to validate a value nested `depth` deep."""
    if not isinstance(part, dict):
        return 1
    if (key := (id(part), depth)) not in memo:
        memo[key] = 1  # A cycle ends here.
        same = [*_referenced_schemas(root, part), *_subschemas(part, _SAME_VALUE_KEYWORDS)]
        memo[key] += sum(_count_steps(root, each, depth, memo) for each in same)
        for keyword in _CHILD_KEYWORDS if depth else ():
            children = _subschemas(part, [keyword])
            inner = [_count_steps(root, child, depth - 1, memo) for child in children]
            memo[key] += sum(inner) if keyword == "patternProperties" else max(inner, default=0)
    return memo[key]


def _referenced_schemas(root: Schema, part: Schema) -> Iterator[Any]:
    for reference in (part[keyword] for keyword in _REFERENCES if keyword in part):
        if (found := resolve_pointer(root, str(reference))) is None:
            shown = shorten(str(reference), 200)
            raise _invalid_schema(f"`{shown}` is not a part of it. Write it like `#/$defs/Name`.")
        yield found


def _subschemas(part: Schema, keywords: Collection[str]) -> Iterator[Any]:
    for keyword in part.keys() & keywords:
        value = part[keyword]
        if keyword in _MAP_KEYWORDS and isinstance(value, dict):
            yield from value.values()
        else:
            yield from value if isinstance(value, list) else [value]


def _depth_of(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth_of, value.values() if isinstance(value, dict) else value), default=0)


def _invalid_schema(reason: str) -> InvalidInput:
    return InvalidInput(f"The schema cannot be used. {reason}", code="invalid_schema")
