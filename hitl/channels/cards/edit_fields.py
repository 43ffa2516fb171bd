"""Turns a call's params into the fields of an edit form, and a filled form into changed params.

A form shows `build_edit_fields`, reads what was typed with `parse_edit`, and puts the problems
of an `InvalidParams` beside their fields with `errors_by_field`. An object has a field for each
of its properties, and a list of objects has those for each item. Only what the schema does not
describe is edited as JSON.
"""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

from hitl.app.edit_checks import NOT_A_NUMBER, NOT_WHOLE, WHOLE_NUMBER
from hitl.app.external_schema import Schema, described_properties, variants_of
from hitl.errors import InvalidInput, InvalidParams
from hitl.text import MASK, escape_invisible, json_safe, same_json, shorten, to_json, with_full_stop
from hitl.values import format_inline, format_value

Path = tuple[str | int, ...]

_MAX_OPTIONS = 100
_MAX_FIELDS_PER_PARAM = 40
# Browsers and Slack hold a number as a double, and Slack's number field accepts no exponent.
_EXACT_NUMBERS = 2**53
_ONE_LINE_CHARS = 60
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_KEEP, _REMOVE = "Keep", "Remove"
_HOW = {"json": "As JSON.", "lines": "One on each line."}


@dataclass(frozen=True)
class EditField:
    path: Path
    """The param's name, and then the keys and indexes that lead to the value inside it."""
    value: Any
    """The present value. It is None for a sensitive param, so that the field starts empty."""
    kind: str
    """`choice`, `string`, `integer`, `number`, `decimal`, `lines`, or `json` for all the rest."""
    options: tuple[Any, ...] = ()
    nullable: bool = False
    description: str = ""
    sensitive: bool = False
    left_out: bool = False
    """Whether the value is in the schema but not in the call."""
    default: str | None = None
    """The schema's default for a value that is left out, formatted for people."""
    item_kind: str = "string"
    """For a list that is edited as one item per line, the type of the items, such as `integer`."""
    removes: bool = False
    """Whether this field is a keep-or-remove switch for a list item or an optional object."""

    @property
    def name(self) -> str:
        """The field's key in a form, such as `items.0.cents`. Validation errors use it too."""
        return ".".join(map(str, self.path))

    @property
    def label(self) -> str:
        """The field's name for people, such as `items[0].cents`, as previews write it."""
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path[1:])
        return f"{self.path[0]}{''.join(steps)}"

    @property
    def initial(self) -> str:
        if self.value is None:
            return ""
        if self.kind == "choice":
            return str([to_json(each) for each in self.options].index(to_json(self.value)))
        if self.kind == "lines":
            return "\n".join(map(str, self.value))
        return self.value if self.kind in ("string", "decimal") else to_json(self.value)

    @property
    def choices(self) -> dict[str, str]:
        """The label of each option, by the value that a form sends for that option."""
        return {str(place): format_value(each) for place, each in enumerate(self.options)}

    @property
    def hint(self) -> str:
        how = _HOW.get(self.kind, "")
        keep = "Masked. Leave it empty to keep it." * self.sensitive
        if self.left_out and self.default:
            keep = f"The call leaves this out, so it is {self.default}. Fill it in to change it."
        elif self.left_out:
            keep = "The call leaves this out. Fill it in to add it."
        about = self.description.strip()
        stop = "." * (about[-1:].isalnum() and bool(how or keep))
        return " ".join(filter(None, [about + stop, how, keep]))

    @property
    def is_optional(self) -> bool:
        return self.nullable or self.kind in ("string", "lines") or self.value is None

    @property
    def is_multiline(self) -> bool:
        """Whether the field must accept line breaks, which an editor may add to any text."""
        return self.kind in ("string", "lines", "json")

    @property
    def is_long(self) -> bool:
        return self.kind == "lines" or len(self.initial) > _ONE_LINE_CHARS or "\n" in self.initial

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
        if self.kind == "choice":
            if text not in self.choices:
                raise InvalidInput("Pick one of the options.")
            return self.options[int(text)]
        if self.kind == "lines":
            lines = filter(None, map(str.strip, text.split("\n")))
            return [_read(self.item_kind, line) for line in lines]
        return _read(self.kind, text)


def build_edit_fields(
    schema: Schema, params: dict[str, Any], sensitive: Collection[str] = ()
) -> list[EditField]:
    """Returns the fields of each of the call's params, then of the schema's other params."""
    parts = {name: part for name, part in described_properties(schema).items() if part is not False}
    names, fields = list(params | parts), []
    for name in names:
        part, is_secret, left_out = parts.get(name), name in sensitive, name not in params
        value = None if is_secret else params.get(name)
        whole = _field(schema, part, (name,), value, left_out)
        if is_secret:
            fields.append(replace(whole, sensitive=True, default=None))
            continue
        nested = _fields(schema, part, (name,), value, left_out)
        inner = list(islice(nested, _MAX_FIELDS_PER_PARAM + 1))
        has_clash = any(other.startswith(f"{name}.") for other in names)
        fields += [whole] if has_clash or len(inner) > _MAX_FIELDS_PER_PARAM else inner
    return fields


def parse_edit(
    fields: Sequence[EditField], params: dict[str, Any], typed: Mapping[str, str]
) -> dict[str, Any]:
    """Returns the new value of each param that was changed in an edit form.

    `params` has the values before the edit, and `typed` has the form's text by field name.
    Raises `InvalidParams` if a text cannot be parsed.
    """
    values, problems = [], {}
    for field in fields:
        if field.name in typed and field.is_changed_by(typed[field.name]):
            try:
                values.append((field, field.parse(typed[field.name])))
            except InvalidInput as error:
                problems[field.name] = str(error)
    if problems:
        raise InvalidParams(problems)
    changed = {str(field.path[0]): deepcopy(params.get(str(field.path[0]))) for field, _ in values}
    # Removals come last, and from the end, since they renumber the items that follow.
    for field, value in values:
        if not field.removes:
            _container(changed, field.path)[field.path[-1]] = value
    for field in reversed([field for field, _ in values if field.removes]):
        container, key = _container(changed, field.path), field.path[-1]
        if isinstance(key, int):
            del container[key]
        else:
            container[key] = None
    return changed


def errors_by_field(fields: Sequence[EditField], problems: Mapping[str, str]) -> dict[str, str]:
    """Returns sentences by field name. The key "" holds those that belong to no one field."""
    errors: dict[str, str] = {}
    for path, problem in problems.items():
        around = [each for each in fields if f"{path}.".startswith(f"{each.name}.")]
        field = max(around, key=lambda each: len(each.name), default=None)
        # For a single value, the rest of a path only names a member of a union.
        is_exact = field and (
            field.name == path or not (field.removes or field.kind in ("json", "lines"))
        )
        name, sentence = field.name if field else "", with_full_stop(problem)
        sentence = sentence if is_exact else f"{path}: {sentence}"
        if sentence not in errors.get(name, ""):
            errors[name] = f"{errors.get(name, '')} {sentence}".strip()
    return errors


def _read(kind: str, text: str) -> Any:
    if kind == "string":
        return text
    text = text.strip()
    try:
        if kind == "json":
            return json_safe(json.loads(text))
        # Nothing coerces an external call's params, and its tool may tell 200 from 200.0.
        if kind != "decimal" and WHOLE_NUMBER.fullmatch(text):
            return json_safe(int(text))
        if kind != "integer" and _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
            return text if kind == "decimal" else float(text)  # A float would lose digits.
    except (ValueError, RecursionError):
        pass
    if kind == "json":
        raise InvalidInput('Write this as JSON, like ["a", "b"] or {"a": 1}.')
    raise InvalidInput(f"{NOT_WHOLE if kind == 'integer' else NOT_A_NUMBER}.")


def _container(changed: dict[str, Any], path: Path) -> Any:
    """Returns the object or list that holds the value at `path`, and creates what is missing."""
    container: Any = changed
    for key, next_key in pairwise(path):
        if isinstance(key, int) and key == len(container):
            container.append({})
        elif isinstance(key, str) and container.get(key) is None:
            container[key] = [] if isinstance(next_key, int) else {}
        container = container[key]
    return container


def _fields(root: Schema, part: Any, path: Path, value: Any, left_out: bool) -> Iterator[EditField]:
    """Yields a field for each part of a value, or one field if the schema describes no parts."""
    whole, variant = _field(root, part, path, value, left_out), _only_variant(root, part)
    items = variant.get("items") if variant.get("type") == "array" else None
    if _has_fields(variant, value):
        if whole.nullable and value is not None:
            yield _removal(path)
        yield from _property_fields(root, variant, path, value)
    elif isinstance(value, list) and "prefixItems" not in variant:
        item = _only_variant(root, items)
        if not all(_has_fields(item, each) for each in (*value, None)) or None in value:
            yield whole
            return
        for index, each in enumerate(value):
            yield _removal((*path, index))
            yield from _property_fields(root, item, (*path, index), each)
        yield from _property_fields(root, item, (*path, len(value)), None)
    else:
        yield whole


def _property_fields(root: Schema, variant: Schema, path: Path, value: Any) -> Iterator[EditField]:
    properties = variant["properties"]
    for key in (value or {}) | properties:
        part, inner = properties.get(key), (*path, key)
        if value is None:  # A schema may refer to itself, so an absent object opens one level only.
            yield _field(root, part, inner, None, True)
        else:
            yield from _fields(root, part, inner, value.get(key), key not in value)


def _has_fields(variant: Schema, value: Any) -> bool:
    """Returns whether a value is an object whose properties can each have a field."""
    properties = variant.get("properties") if variant.get("type") == "object" else None
    if not (properties and isinstance(properties, dict) and isinstance(value, dict | None)):
        return False
    return all(key and "." not in key for key in (value or {}) | properties)


def _removal(path: Path) -> EditField:
    return EditField(path, _KEEP, "choice", (_KEEP, _REMOVE), removes=True)


def _field(root: Schema, part: Any, path: Path, value: Any, left_out: bool) -> EditField:
    own, variant = part if isinstance(part, dict) else {}, _only_variant(root, part)
    options = (True, False) if variant.get("type") == "boolean" else tuple(variant.get("enum", ()))
    kind, item_kind = _kind(root, part, options, value), "string"
    if variant.get("type") == "array" and isinstance(value, list | None):
        items = None if "prefixItems" in variant else variant.get("items")
        kinds = {_kind(root, items, (), each) for each in (*(value or ()), None)}
        if len(kinds) == 1 and kinds != {"json"} and all(map(_is_one_line, value or ())):
            kind, item_kind = "lines", kinds.pop()
    has_default = left_out and "default" in own
    return EditField(
        path=path,
        value=value,
        kind=kind,
        options=options,
        nullable=any(each.get("type") == "null" for each in variants_of(root, part)),
        description=str(own.get("description", "")),
        left_out=left_out,
        default=shorten(format_inline(own["default"]), 100) if has_default else None,
        item_kind=item_kind,
    )


def _only_variant(root: Schema, part: Any) -> Schema:
    """Returns the schema of the one type, other than null, that `part` allows, or else {}."""
    variants = [each for each in variants_of(root, part) if each.get("type") != "null"]
    return variants[0] if len(variants) == 1 else {}


def _is_one_line(item: Any) -> bool:
    text = str(item)
    return item is not None and text.split("\n") == [text.strip()] and bool(text)


def _kind(root: Schema, part: Any, options: tuple[Any, ...], value: Any) -> str:
    """Returns the `EditField.kind` that fits both the schema and the present value, or "json"."""
    is_option = value is None or any(same_json(value, each) for each in options)
    if 0 < len(options) <= _MAX_OPTIONS and is_option:
        return "choice"
    types = {each.get("type") for each in variants_of(root, part)} - {"null"}
    if types == {"string"} and isinstance(value, str | None):
        return "string"
    is_digits = value is None or (isinstance(value, str) and _DECIMAL.fullmatch(value))
    if types == {"number", "string"} and is_digits:  # This is how pydantic describes a `Decimal`.
        return "decimal"
    is_plain_number = type(value) in (int, float) and abs(value) < _EXACT_NUMBERS
    if types in ({"integer"}, {"number"}) and (
        value is None or (is_plain_number and "e" not in to_json(value))
    ):
        return str(types.pop())
    return "json"
