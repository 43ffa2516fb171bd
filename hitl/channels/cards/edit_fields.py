"""Turns a call's params into the fields of an edit form, typed by the tool's schema."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from hitl.app.external_schema import described_properties, resolve_pointer
from hitl.errors import InvalidInput
from hitl.masks import MASK
from hitl.text import escape_invisible, json_safe, same_json, to_json

_MAX_OPTIONS = 100
# Browsers and Slack hold a number as a double, and Slack's number field accepts no exponent.
_EXACT_NUMBERS = 2**53
_ONE_LINE_CHARS = 60
# A form sends a number as text, such as `.5` or `007`, which a strict param would refuse.
_READERS: dict[str, Callable[[str], Any]] = {
    "integer": int,
    # Nothing coerces an external call's params, and its tool may tell 200 from 200.0.
    "number": lambda text: int(text) if text.lstrip("-").isdecimal() else float(text),
    "json": json.loads,
}


@dataclass(frozen=True)
class EditField:
    name: str
    value: Any
    """The param's value. It is None for a sensitive param, so that the field starts empty."""
    kind: str
    """`choice`, `string`, `integer`, `number`, or `json` for all the rest."""
    options: tuple[Any, ...]
    nullable: bool
    description: str
    sensitive: bool = False
    left_out: bool = False
    """Whether the param is in the schema but not in the call."""

    @property
    def initial(self) -> str:
        if self.value is None:
            return ""
        if self.kind == "choice":
            return str([to_json(each) for each in self.options].index(to_json(self.value)))
        return self.value if self.kind == "string" else to_json(self.value)

    @property
    def choices(self) -> dict[str, str]:
        """The label of each option, by the value that a form sends for that option."""
        return {
            str(place): each if isinstance(each, str) and each else to_json(each)
            for place, each in enumerate(self.options)
        }

    @property
    def hint(self) -> str:
        how = "As JSON." * (self.kind == "json")
        keep = "Masked. Leave it empty to keep it." * self.sensitive
        if self.left_out:
            keep = "The call leaves this out. Fill it in to add it."
        about = self.description.strip()
        stop = "." * (about[-1:].isalnum() and bool(how or keep))
        return " ".join(filter(None, [about + stop, how, keep]))

    @property
    def is_optional(self) -> bool:
        return self.nullable or self.kind == "string" or self.value is None

    @property
    def is_long(self) -> bool:
        return len(self.initial) > _ONE_LINE_CHARS or "\n" in self.initial

    @property
    def is_legible(self) -> bool:
        """Whether a form can show the value without hiding or changing any character."""
        return escape_invisible(self.initial) == self.initial

    def is_changed_by(self, text: str) -> bool:
        return text != self.initial

    def parse(self, text: str) -> Any:
        """Returns the value that was typed, or raises an `InvalidInput` that does not quote it."""
        if self.sensitive and MASK[0] in text:
            raise InvalidInput("This is a mask. Type the whole new value, or leave it empty.")
        if not text and self.nullable:
            return None
        if self.kind == "string":
            return text
        try:
            if self.kind == "choice":
                return self.options[int(text)]
            return json_safe(_READERS[self.kind](text))
        except (ValueError, IndexError, RecursionError):
            if self.kind in ("integer", "number"):
                return text  # The tool's own validation says what is wrong with it.
            raise InvalidInput('Write this as JSON, like ["a", "b"] or {"a": 1}.') from None


def build_edit_fields(
    schema: dict[str, Any], params: dict[str, Any], sensitive: Collection[str] = ()
) -> list[EditField]:
    """Returns a field for each of the call's params, then for the schema's other params."""
    given = [
        _field(name, None if name in sensitive else value, schema, name in sensitive)
        for name, value in params.items()
    ]
    return given + [
        replace(_field(name, None, schema, name in sensitive), left_out=True)
        for name, subschema in described_properties(schema).items()
        if name not in params and subschema is not False
    ]


def _field(name: str, value: Any, schema: dict[str, Any], sensitive: bool) -> EditField:
    subschema = _as_object(schema.get("properties", {}).get(name))
    alternatives = subschema.get("anyOf", [subschema])
    variants = [variant for each in alternatives for variant in _variants(schema, each)]
    not_null = [variant for variant in variants if variant.get("type") != "null"]
    variant = not_null[0] if len(not_null) == 1 else {}
    options = (True, False) if variant.get("type") == "boolean" else tuple(variant.get("enum", ()))
    return EditField(
        name=name,
        value=value,
        kind=_kind(variant.get("type"), options, value),
        options=options,
        nullable=len(not_null) < len(variants),
        description=subschema.get("description", ""),
        sensitive=sensitive,
    )


def _variants(schema: dict[str, Any], subschema: Any) -> list[dict[str, Any]]:
    """Returns one subschema for each type that `subschema` allows."""
    variant = _as_object(subschema)
    if "$ref" in variant:
        variant = _as_object(resolve_pointer(schema, variant["$ref"]))
    types = variant.get("type")
    return [variant | {"type": each} for each in types] if isinstance(types, list) else [variant]


def _as_object(part: Any) -> dict[str, Any]:
    """Returns a subschema as a dict. JSON Schema also allows `true` in its place."""
    return part if isinstance(part, dict) else {}


def _kind(declared: Any, options: tuple[Any, ...], value: Any) -> str:
    """Returns a kind of field that fits the schema and the value, which may predate the schema."""
    is_option = value is None or any(same_json(value, each) for each in options)
    if 0 < len(options) <= _MAX_OPTIONS and is_option:
        return "choice"
    if declared == "string" and isinstance(value, str | None):
        return "string"
    is_plain_number = type(value) in (int, float) and abs(value) < _EXACT_NUMBERS
    if declared in ("integer", "number") and (
        value is None or (is_plain_number and "e" not in to_json(value))
    ):
        return str(declared)
    return "json"
