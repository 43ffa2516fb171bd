"""A param as a field of the Edit dialog, typed by the tool's schema."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slack_sdk.models.blocks import (
    Block,
    InputBlock,
    InputInteractiveElement,
    NumberInputElement,
    PlainTextInputElement,
)

from hitl.channels.slack.blocks import INPUT, TEXT_CHARS, pieces, plain, select, within
from hitl.errors import InvalidInput
from hitl.text import same_json, sendable_json, to_json, visible

_MOST_OPTIONS = 100
# Slack's clients hold a number as a double, and take no exponent.
_EXACT_NUMBERS = 2**53
_ONE_LINE_CHARS = 60
# Slack sends a number as text, such as `.5` or `007`, and a strict param takes no text.
_READERS: dict[str, Callable[[str], Any]] = {"integer": int, "number": float, "json": json.loads}


@dataclass(frozen=True)
class Field:
    name: str
    value: Any
    kind: str
    """`choice`, `string`, `integer`, `number`, or `json` for all the rest."""
    options: tuple[Any, ...]
    nullable: bool
    description: str

    @property
    def block_id(self) -> str:
        return f"param:{self.name}"

    @property
    def initial(self) -> str:
        if self.value is None:
            return ""
        if self.kind == "choice":
            return str([to_json(each) for each in self.options].index(to_json(self.value)))
        return self.value if self.kind == "string" else to_json(self.value)

    @property
    def fits(self) -> bool:
        """Whether Slack can show all of it, and send it back unharmed."""
        return visible(self.initial) == self.initial and len(list(pieces(self.initial))) <= 1

    def block(self) -> Block:
        hint = f"{self.description} As JSON." if self.kind == "json" else self.description
        return InputBlock(
            block_id=self.block_id,
            label=plain(within(self.name, 200)),
            hint=plain(within(hint.strip(), 500)) if hint.strip() else None,
            optional=self.nullable or self.kind == "string" or self.value is None,
            element=self._element(),
        )

    def is_changed_by(self, text: str) -> bool:
        # Slack trims what is typed, so a field that nobody touched may come back shorter.
        return text not in (self.initial, self.initial.strip())

    def parse(self, text: str) -> Any:
        if not text and self.nullable:
            return None
        if self.kind == "string":
            return text
        try:
            if self.kind == "choice":
                return self.options[int(text)]
            return sendable_json(_READERS[self.kind](text))
        except (ValueError, IndexError, RecursionError):
            if self.kind in ("integer", "number"):
                return text  # The tool's own validation says what is wrong with it.
            raise InvalidInput('Write this as JSON, like ["a", "b"] or {"a": 1}.') from None

    def _element(self) -> InputInteractiveElement:
        initial = self.initial or None
        if self.kind == "choice":
            words = (
                each if isinstance(each, str) and each else to_json(each) for each in self.options
            )
            return select({str(place): each for place, each in enumerate(words)}, initial)
        if self.kind in ("integer", "number"):
            return NumberInputElement(
                action_id=INPUT, is_decimal_allowed=self.kind == "number", initial_value=initial
            )
        return PlainTextInputElement(
            action_id=INPUT,
            initial_value=initial,
            max_length=TEXT_CHARS,
            multiline=len(self.initial) > _ONE_LINE_CHARS or "\n" in self.initial,
        )


def fields_of(schema: dict[str, Any], params: dict[str, Any]) -> list[Field]:
    return [_field(name, value, schema) for name, value in params.items()]


def _field(name: str, value: Any, schema: dict[str, Any]) -> Field:
    about = schema.get("properties", {}).get(name, {})
    forms = [
        schema["$defs"][form["$ref"].rpartition("/")[2]] if "$ref" in form else form
        for form in about.get("anyOf", [about])
    ]
    not_null = [form for form in forms if form.get("type") != "null"]
    form = not_null[0] if len(not_null) == 1 else {}
    options = (True, False) if form.get("type") == "boolean" else tuple(form.get("enum", ()))
    return Field(
        name=name,
        value=value,
        kind=_kind(form.get("type"), options, value),
        options=options,
        nullable=len(not_null) < len(forms),
        description=about.get("description", ""),
    )


def _kind(declared: Any, options: tuple[Any, ...], value: Any) -> str:
    """The value must suit it too: a deploy may have changed the schema since."""
    is_option = value is None or any(same_json(value, each) for each in options)
    if 0 < len(options) <= _MOST_OPTIONS and is_option:
        return "choice"
    if declared == "string" and isinstance(value, str | None):
        return "string"
    is_plain_number = type(value) in (int, float) and abs(value) < _EXACT_NUMBERS
    if declared in ("integer", "number") and (
        value is None or (is_plain_number and "e" not in to_json(value))
    ):
        return str(declared)
    return "json"
