"""The JSON Schema that comes with an external call, and what an edit may do without one."""

import json
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from hitl.errors import InvalidInput, InvalidParams
from hitl.text import shorten, to_json

Schema = dict[str, Any]

_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_MOST_PROBLEMS = 20
# References can make a small schema take hours over one value, with no way to stop it.
_MOST_STEPS = 100_000
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_OF_THE_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", *_BY_NAME[2:])
_OF_ITS_PARTS = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
)


def validate_params(schema: Schema, params: dict[str, Any], sensitive: Collection[str]) -> None:
    """Nothing is coerced or filled in. No message quotes a value."""
    validator = _validator(to_json(schema), _depth_of(params))
    if validator.is_valid(params):
        return
    problems: dict[str, str] = {}
    for _, error in zip(range(_MOST_PROBLEMS), validator.iter_errors(params), strict=False):
        path = [str(step) for step in error.instance_path]
        if path and path[0] in sensitive:  # Its keys are part of its value.
            problems[path[0]] = f"It does not fit the schema's `{error.schema_path[-1]}`"
        else:
            problems[shorten(".".join(path), 200) or "params"] = shorten(error.message, 300)
    raise InvalidParams(problems)


def apply_edit(
    schema: Schema, params: dict[str, Any], changed: dict[str, Any], sensitive: Collection[str]
) -> dict[str, Any]:
    """A param that the schema does not describe keeps its JSON type."""
    for name in changed.keys() - described_properties(schema):
        if name not in params:
            raise InvalidParams({shorten(name, 200): "The call has no such param"})
        if (kind := _JSON_TYPES[type(params[name])]) != _JSON_TYPES[type(changed[name])]:
            raise InvalidParams({shorten(name, 200): f"Must stay a JSON {kind}"})
    if schema:
        validate_params(schema, params | changed, sensitive)
    return params | changed


def schema_for_editing(schema: Schema, params: dict[str, Any]) -> Schema:
    """With a type for every param, as `edited` will hold it to."""
    kept = {name: {"type": _JSON_TYPES[type(value)]} for name, value in params.items()}
    return schema | {"properties": kept | described_properties(schema)}


def described_properties(schema: Schema) -> Schema:
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return {}
    return {name: about for name, about in properties.items() if about not in (True, {})}


def resolve_pointer(schema: Schema, reference: str) -> Any:
    """None unless the reference is a JSON Pointer to a part of this very schema."""
    start, *steps = unquote(reference).split("/")
    found: Any = schema if start == "#" else None
    for step in steps:
        if isinstance(found, list):
            found = {str(place): item for place, item in enumerate(found)}
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, dict) else None
    return found


@lru_cache(maxsize=256)
def _validator(text: str, depth: int) -> jsonschema_rs.Validator:
    schema = json.loads(text)
    try:
        if _steps(schema, schema, depth, {}) > _MOST_STEPS:
            raise _unusable("Its references multiply, so it would take too long. Flatten it.")
        return jsonschema_rs.validator_for(schema, mask="it", offline=True)
    except RecursionError:
        raise _unusable("Its chain of references is too long. Flatten it.") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise _unusable(shorten(str(error).partition("\n")[0], 300)) from None


def _steps(root: Schema, part: Any, depth: int, known: dict[tuple[int, int], int]) -> int:
    """At most how many parts of the schema one value, nested so deep, is checked against."""
    if not isinstance(part, dict):
        return 1
    if (key := (id(part), depth)) not in known:
        known[key] = 1  # A cycle ends here.
        same = [*_referred_to(root, part), *_under(part, _OF_THE_VALUE)]
        known[key] += sum(_steps(root, each, depth, known) for each in same)
        for keyword in _OF_ITS_PARTS if depth else ():
            inner = [_steps(root, each, depth - 1, known) for each in _under(part, [keyword])]
            known[key] += sum(inner) if keyword == "patternProperties" else max(inner, default=0)
    return known[key]


def _referred_to(root: Schema, part: Schema) -> Iterator[Any]:
    for reference in (part[keyword] for keyword in _REFERENCES if keyword in part):
        if (found := resolve_pointer(root, str(reference))) is None:
            spelt = shorten(str(reference), 200)
            raise _unusable(f"`{spelt}` is not a part of it. Write it like `#/$defs/Name`.")
        yield found


def _under(part: Schema, keywords: Collection[str]) -> Iterator[Any]:
    for keyword in part.keys() & keywords:
        value = part[keyword]
        if keyword in _BY_NAME and isinstance(value, dict):
            yield from value.values()
        else:
            yield from value if isinstance(value, list) else [value]


def _depth_of(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth_of, value.values() if isinstance(value, dict) else value), default=0)


def _unusable(why: str) -> InvalidInput:
    return InvalidInput(f"The schema cannot be used. {why}", code="invalid_schema")
