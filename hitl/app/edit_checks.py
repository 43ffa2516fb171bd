"""Checks that an edit keeps whole numbers whole, and rewords validators' errors for reviewers."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from hitl.app.external_schema import Schema, variants_of
from hitl.errors import InvalidParams
from hitl.text import shorten

NOT_WHOLE = "Must be a whole number, with no decimal point or separators"
NOT_A_NUMBER = "Must be a number, like 12.50"
WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")
_LIKE_A_NUMBER = re.compile(r"[\s\d_.,eE+-]+")

# Each pattern matches a whole message of pydantic's or of jsonschema's. All that match apply.
_REWORDINGS = {
    r'Input should be a valid integer.*|it is not of type "integer"': NOT_WHOLE,
    r"(?:Decimal i|I)nput should be (?:a valid (?:number|decimal)|an integer, float).*": (
        NOT_A_NUMBER
    ),
    r'it is not of type "number"': NOT_A_NUMBER,
    r'Input should be a valid string.*|it is not of type "string"': "Must be text",
    r'Input should be a valid boolean.*|it is not of type "boolean"': "Must be true or false",
    r'Input should be a valid (?:list|tuple)|it is not of type "array"': "Must be a list",
    r'Input should be a valid dictionary.*|it is not of type "object"': "Must be an object",
    r"Input should be a valid date(?: or datetime| in the|,).*": "Must be a date, like 2030-01-31",
    r"Input should be a valid datetime.*": "Must be a date and time, like 2030-01-31T09:30:00Z",
    r"Input should be a valid (UUID|URL)\b.*": r"Must be a \1",
    r"Input should be greater than or equal to (.*)": r"Must be at least \1",
    r"Input should be less than or equal to (.*)": r"Must be at most \1",
    r"it is less than the minimum of (.*)": r"Must be at least \1",
    r"it is greater than the maximum of (.*)": r"Must be at most \1",
    r"it is less than or equal to the minimum of (.*)": r"Must be greater than \1",
    r"it is greater than or equal to the maximum of (.*)": r"Must be less than \1",
    r"it is shorter than (.*)": r"Must have at least \1",
    r"it is longer than (.*)": r"Must have at most \1",
    r"it has less than (.*)": r"Must have at least \1",
    r"it has more than (.*)": r"Must have at most \1",
    r"(?:String should match pattern|it does not match) (.*)": r"Must fit the pattern \1",
    r"it is not valid under .*": "Is not one of the kinds of value that the tool takes",
    r"it is not (.*)": r"Must be \1",
    r"(.*) after validation, not \d+": r"\1",
    r"(?:Input|String|List|Tuple|Dictionary|Value|Decimal input) should (.*)": r"Must \1",
    r"(?:Value error|Assertion failed), (.*)": r"\1",
    r"Field required": "Must be filled in",
    r'(".*") is a required property': r"\1 must be filled in",
    r"Extra inputs are not permitted": "The tool takes no such param",
}


def in_plain_words(problem: str) -> str:
    """Rewords a validator's message for a reviewer. A message that is not known stays as it is."""
    for pattern, words in _REWORDINGS.items():
        if found := re.fullmatch(pattern, problem, re.DOTALL):
            problem = found.expand(words)
    return problem


def require_whole_numbers(
    schema: Schema, changed: dict[str, Any], sensitive: Collection[str]
) -> None:
    """Raises `InvalidParams` for a value like 60.00 where the schema takes only whole numbers.

    Validators read that as 60, but whoever types it for `cents` means a hundred times as much.
    """
    problems = {}
    for path in _not_whole(schema, [schema], changed, ()):
        shown = path[:1] if path[0] in sensitive else path  # Its keys are secret too.
        problems[shorten(".".join(shown), 200)] = NOT_WHOLE
    if problems:
        raise InvalidParams(dict(list(problems.items())[:20]))


def _not_whole(
    root: Schema, parts: list[Any], value: Any, path: tuple[str, ...]
) -> Iterator[tuple[str, ...]]:
    """Yields the path of each value like 60.00 for which the JSON Schema wants an integer."""
    variants = [variant for part in parts for variant in variants_of(root, part)]
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = [part for each in variants if (part := _child_schema(each, key))]
            yield from _not_whole(root, inner, item, (*path, str(key)))
        return
    types = {variant.get("type") for variant in variants}
    if "integer" not in types or types & {"number", None}:
        return
    is_text_for_number = (
        isinstance(value, str) and "string" not in types and _LIKE_A_NUMBER.fullmatch(value)
    )
    if isinstance(value, float) or (is_text_for_number and not WHOLE_NUMBER.fullmatch(value)):
        yield path


def _child_schema(variant: Schema, key: str | int) -> Any:
    if isinstance(key, str):
        return variant.get("properties", {}).get(key, variant.get("additionalProperties"))
    leading = variant.get("prefixItems", [])
    return leading[key] if key < len(leading) else variant.get("items")
